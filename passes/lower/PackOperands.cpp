#include "dialects/graph/Formula.h"
#include "passes/Passes.h"
#include "passes/lower/Columns.h"
#include "passes/lower/Epilogue.h"
#include "passes/lower/GemmLayout.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_PACKOPERANDS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// `order`, followed by the indices of size 1 that it leaves out.
std::string completed(std::string order, const std::string &indices) {
  for (char index : indices)
    if (!llvm::is_contained(order, index))
      order += index;
  return order;
}

Shape permuted(const Indexed &x, const std::string &order) {
  Shape shape;
  for (char index : order)
    shape.push_back(shapeOf(x.value)[x.indices.find(index)]);
  return shape;
}

Indexed transpose(Formula &f, const Indexed &x, const std::string &order) {
  return f.copy(x, order, permuted(x, order));
}

/// For a `graph.einsum` or a `dist.summa`.
void packGemm(Operation *op) {
  GemmIndices i(op);
  Indexed c{op->getResult(0), i.spec.results[0]};
  // Steps add up in f32.
  auto summa = dyn_cast<dist::SummaOp>(op);
  bool isWidened = summa && !summa.getResultAxes() && !canAccumulate(op);
  if (matchGemm(op) && !isWidened)
    return;

  OpBuilder builder(op);
  Formula f(builder, op->getLoc());
  IndexSpec spec = i.spec;
  auto pack = [&](unsigned operand, const std::string &order) {
    std::string &indices = spec.operands[operand];
    Indexed packed = transpose(f, {op->getOperand(operand), indices},
                               completed(order, indices));
    op->setOperand(operand, packed.value);
    indices = packed.indices;
  };
  if (!i.fitsA())
    pack(i.a, i.batch + i.m + i.k);
  if (!i.fitsB())
    pack(1 - i.a, i.batch + i.k + i.n);
  if (!i.fitsC())
    spec.results[0] = completed(i.batch + i.m + i.n, c.indices);

  Operation *gemm = builder.clone(*op);
  gemm->setAttr("spec", builder.getStringAttr(spec.str()));
  Indexed product{gemm->getResult(0), spec.results[0]};
  product.value.setType(f.tensor(permuted(c, product.indices),
                                 isWidened ? Type() : elementOf(c.value)));
  if (isWidened || !i.fitsC()) {
    product = transpose(f, product, c.indices);
    product.value.setType(c.value.getType());
  }
  c.value.replaceAllUsesWith(product.value);
  op->erase();
}

Value reshape(Formula &f, Value tensor, const Shape &shape) {
  return f.create<ReshapeOp>(typeOf(tensor).clone(shape), tensor);
}

/// Views a tensor as [first, second, rest] and swaps the first two.
Value swapLeading(Formula &f, Value tensor, int64_t first, int64_t second) {
  int64_t rest = typeOf(tensor).getNumElements() / (first * second);
  if (first == 1 || second == 1)
    return reshape(f, tensor, {second, first, rest});
  return transpose(f, indexed(reshape(f, tensor, {first, second, rest})), "bac")
      .value;
}

int64_t elementsBefore(Value tensor, uint64_t dim) {
  return elementsOf(typeOf(tensor).getShape().take_front(dim));
}

/// A collective's buffer holds one rank's chunk after another, so the op is
/// rewritten to act on dimension 0.
void packCollective(Operation *op, const Axes &axes, StringAttr gatherName,
                    StringAttr splitName) {
  auto dimOf = [&](StringAttr name) {
    return name ? op->getAttrOfType<IntegerAttr>(name).getInt() : 0;
  };
  Value input = op->getOperand(0), result = op->getResult(0);
  int64_t beforeSplit = elementsBefore(input, dimOf(splitName));
  int64_t beforeGather = elementsBefore(result, dimOf(gatherName));
  if (beforeSplit == 1 && beforeGather == 1)
    return;

  OpBuilder builder(op);
  Formula f(builder, op->getLoc());
  int64_t ranks = sizeOf(axes), sent = splitName ? ranks : 1,
          received = gatherName ? ranks : 1;
  int64_t chunk = typeOf(input).getNumElements() / sent;
  Operation *flat = op->clone();
  flat->setOperand(
      0, reshape(f, swapLeading(f, input, beforeSplit, sent), {sent, chunk}));
  flat->getResult(0).setType(typeOf(result).clone({received, chunk}));
  for (StringAttr name : {gatherName, splitName})
    if (name)
      flat->setAttr(name, builder.getI64IntegerAttr(0));
  builder.insert(flat);
  result.replaceAllUsesWith(
      reshape(f, swapLeading(f, flat->getResult(0), received, beforeGather),
              shapeOf(result)));
  op->erase();
}

struct PackOperands : impl::PackOperandsBase<PackOperands> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (isa<EinsumOp, dist::SummaOp>(op))
        packGemm(op);
      else if (auto gather = dyn_cast<dist::AllGatherOp>(op))
        packCollective(op, gather.getAxes().getValue(), gather.getDimAttrName(),
                       {});
      else if (auto scatter = dyn_cast<dist::ReduceScatterOp>(op))
        packCollective(op, scatter.getAxes().getValue(), {},
                       scatter.getDimAttrName());
      else if (auto exchange = dyn_cast<dist::AllToAllOp>(op))
        packCollective(op, exchange.getAxes().getValue(),
                       exchange.getGatherDimAttrName(),
                       exchange.getSplitDimAttrName());
    });
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      lowerColumns(function.front());
      llvm::for_each(llvm::to_vector(function.getOps<EinsumOp>()),
                     markEpilogue);
    }
  }
};

} // namespace
} // namespace kerf
