#include "passes/lower/Epilogue.h"
#include "dialects/dist/DistDialect.h"
#include "passes/lower/GemmLayout.h"

using namespace mlir;

namespace kerf {

using namespace graph;

static EpilogueSum sumAt(OpOperand &product) {
  Value term = product.getOwner()->getOperand(1 - product.getOperandNumber());
  return {&product, term,
          typeOf(term).getNumElements() <
              typeOf(product.get()).getNumElements()};
}

static bool isStoredBefore(Value term, Operation *einsum) {
  Operation *producer = term.getDefiningOp();
  if (!producer)
    return true;
  if (producer->getBlock() != einsum->getBlock() ||
      !producer->isBeforeInBlock(einsum) || isRecomputable(term) ||
      isa<dist::PartOp>(producer))
    return false;
  // A kernel would compute the others where they are added, and write nothing.
  return !isa<ElementwiseOp, SliceOp, TakeOp, EmbeddingOp, WindowsOp>(
             producer) ||
         producer->hasAttr(kEpilogueAttr) || !term.hasOneUse();
}

SmallVector<EpilogueSum, 2> findEpilogue(EinsumOp einsum) {
  SmallVector<EpilogueSum, 2> sums;
  GemmIndices gemm(einsum);
  if (!gemm.batch.empty() || !matchGemm(einsum))
    return sums;
  int64_t columns = 1;
  for (char index : gemm.n)
    columns *= shapeOf(einsum)[gemm.spec.results[0].find(index)];

  for (Value product = einsum; product.hasOneUse();) {
    OpOperand &use = *product.use_begin();
    auto add = dyn_cast<AddOp>(use.getOwner());
    // A kernel that inserts a sum into columns has to run anyway.
    if (!add || add->getBlock() != einsum->getBlock() ||
        add.getType() != product.getType() ||
        llvm::any_of(add->getUsers(), llvm::IsaPred<dist::InsertOp>))
      break;
    EpilogueSum sum = sumAt(use);
    IndexSpec spec = add.getIndices();
    unsigned own = use.getOperandNumber();
    if (spec.operands[own] != spec.results[0] ||
        !spec.results[0].ends_with(spec.operands[1 - own]) ||
        elementOf(sum.term) != elementOf(product) ||
        (sum.isBias && typeOf(sum.term).getNumElements() != columns) ||
        llvm::any_of(sums, [&](auto &s) { return s.isBias == sum.isBias; }) ||
        !isStoredBefore(sum.term, einsum))
      break;
    sums.push_back(sum);
    product = add;
  }
  return sums;
}

void markEpilogue(EinsumOp einsum) {
  for (const EpilogueSum &sum : findEpilogue(einsum)) {
    Operation *add = sum.product->getOwner();
    add->setAttr(kEpilogueAttr, Builder(add).getI64IntegerAttr(
                                    sum.product->getOperandNumber()));
    add->moveAfter(sum.product->get().getDefiningOp());
  }
}

SmallVector<EpilogueSum, 2> markedEpilogueOf(Operation *product) {
  SmallVector<EpilogueSum, 2> sums;
  while (product->hasOneUse()) {
    OpOperand &use = *product->use_begin();
    product = use.getOwner();
    auto operand = product->getAttrOfType<IntegerAttr>(kEpilogueAttr);
    if (!operand || !isa<AddOp>(product) ||
        operand.getInt() != use.getOperandNumber())
      break;
    sums.push_back(sumAt(use));
  }
  return sums;
}

} // namespace kerf
