#include "dialects/exec/CommandOps.h"
#include "passes/Passes.h"
#include "passes/lower/GemmLayout.h"
#include "passes/lower/Grower.h"

#include "llvm/ADT/StringMap.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_FUSE
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

bool needsExactOperands(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  auto compare = dyn_cast<CompareOp>(op);
  return (reduce && reduce.getKind() == Reduction::Max) ||
         (compare && compare.getPredicate() == Predicate::Eq);
}

/// A kernel keeps bf16 values in f32, so their last bits depend on where
/// kernels are cut. The gradient of a maximum looks for the elements that equal
/// it, in another kernel. What leads to either must therefore be rounded at
/// every op.
void markRounding(Block &block) {
  DenseSet<Operation *> exact;
  for (Operation &op : llvm::reverse(block)) {
    if (isa<EinsumOp, AttentionOp>(op) ||
        !(exact.contains(&op) || needsExactOperands(&op)))
      continue;
    if (needsKernel(&op) && elementOf(op.getResult(0)).isBF16())
      op.setAttr(kRoundsAttr, UnitAttr::get(op.getContext()));
    for (Value operand : op.getOperands())
      exact.insert(operand.getDefiningOp());
  }
}

class Fuser {
public:
  explicit Fuser(ModuleOp module) : symbols(module) {}

  void fuse(Block &block) {
    markRounding(block);
    // No op is put off until after a command that may overwrite what it reads.
    SmallVector<Operation *> fences = {nullptr};
    for (Operation *collective : block.getOps<exec::CollectiveOp>())
      fences.push_back(collective);
    for (Operation *op = block.getTerminator(); (op = op->getPrevNode());) {
      Operation *next = op->getNextNode();
      // Ops before this one may go, so the walk resumes from what stands in its
      // place.
      if (op == fences.back()) {
        fences.pop_back();
      } else if (isOpTriviallyDead(op)) {
        op->erase();
        op = next;
      } else if (Operation *apply = visit(op, fences.back())) {
        op = apply;
      }
    }
  }

private:
  Operation *visit(Operation *op, Operation *fence) {
    if (auto scatter = dyn_cast<ScatterOp>(op))
      return scatterIntoZeros(scatter);
    if (auto accumulate = dyn_cast<dist::AccumulateOp>(op)) {
      Value added = accumulate.getValue();
      Operation *producer = added.getDefiningOp();
      bool canMerge = producer && added.hasOneUse() &&
                      (!fence || fence->isBeforeInBlock(producer));
      if (canMerge && canAccumulate(producer))
        return nullptr; // The GEMM adds onto the buffer by itself.
      if (auto scatter = added.getDefiningOp<ScatterOp>(); scatter && canMerge)
        return replace(buildScatterKernel(scatter, accumulate.getBuffer()),
                       "scatter", {op, scatter});
    } else if (!needsKernel(op)) {
      return nullptr;
    }
    Fusion fusion = growFusion(op, fence);
    return replace(buildKernel(fusion), nameOf(fusion),
                   llvm::to_vector(llvm::make_first_range(fusion.members)));
  }

  Operation *scatterIntoZeros(ScatterOp scatter) {
    OpBuilder builder(scatter);
    Value buffer = builder.create<exec::AllocOp>(
        scatter.getLoc(), dist::bufferTypeOf(scatter.getType()));
    builder.create<dist::ZeroOp>(scatter.getLoc(), buffer);
    builder.setInsertionPointAfter(scatter);
    scatter.replaceAllUsesWith(
        builder
            .create<dist::LoadOp>(scatter.getLoc(), scatter.getType(), buffer)
            .getResult());
    return replace(buildScatterKernel(scatter, buffer), "scatter", {scatter});
  }

  /// For profiles: the last few kinds of op that say what a kernel does.
  static std::string nameOf(const Fusion &fusion) {
    llvm::SmallSetVector<StringRef, 4> names;
    for (Operation *member : llvm::make_first_range(fusion.members))
      if (names.size() < 4 && (member == fusion.root() ||
                               !isa<CopyOp, AddOp, SubOp, MulOp>(member)))
        names.insert(member->getName().stripDialect());
    return llvm::join(llvm::reverse(names), "_");
  }

  /// Puts a kernel in the place of the first of `ops`, and erases them all.
  Operation *replace(Kernel kernel, StringRef name, ArrayRef<Operation *> ops) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    kernel.op->print(stream, OpPrintingFlags().assumeVerified());
    StringAttr &symbol = kernels[text];
    if (!symbol) {
      kernel.op->setSymName(name);
      symbol = symbols.insert(kernel.op.release());
    }

    auto apply =
        OpBuilder(ops.front())
            .create<exec::ApplyOp>(
                ops.front()->getLoc(), ValueRange(kernel.outputs).getTypes(),
                FlatSymbolRefAttr::get(symbol), kernel.inputs);
    for (auto [before, after] : llvm::zip(kernel.outputs, apply.getResults()))
      before.replaceAllUsesWith(after);
    for (Operation *op :
         llvm::concat<Operation *const>(ArrayRef(kernel.absorbed), ops))
      op->erase();
    return apply;
  }

  SymbolTable symbols;
  llvm::StringMap<StringAttr> kernels;
};

struct Fuse : impl::FuseBase<Fuse> {
  void runOnOperation() override {
    Fuser fuser(getOperation());
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      fuser.fuse(function.front());
  }
};

} // namespace
} // namespace kerf
