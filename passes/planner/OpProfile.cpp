#include "passes/planner/OpProfile.h"
#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf {

using namespace graph;
using Kind = planner::Op::Kind;

bool isBackward(Operation *op) { return isa<PullbackOp>(op->getParentOp()); }

Kind kindOf(Operation *op) {
  if (isa<ShareOp, PinOp, ReshapeOp>(op) ||
      (isa<MergeOp>(op) && op->getNumOperands() == 1))
    return Kind::View;
  if (auto copy = dyn_cast<CopyOp>(op)) {
    IndexSpec spec = copy.getIndices();
    if (spec.operands == spec.results &&
        copy.getType() == op->getOperand(0).getType())
      return Kind::View;
  }
  if (isa<EinsumOp>(op))
    return Kind::Gemm;
  if (isa<AttentionOp, AttentionGradOp>(op))
    return Kind::Attention;
  if (isa<EmbeddingOp, ScatterOp>(op))
    return Kind::Lookup;
  return isa<AccumulateOp>(op) ? Kind::Accumulate : Kind::Stream;
}

double flopsPerPointOf(Operation *op) {
  // Attention is two products forward and five backward, half of each under a
  // mask.
  if (auto attention = dyn_cast<AttentionOp>(op))
    return attention.getCausal() ? 2 : 4;
  if (auto gradient = dyn_cast<AttentionGradOp>(op))
    return gradient.getCausal() ? 5 : 10;
  return isa<EinsumOp>(op) ? 2 : 0;
}

bool takesPartial(Operation *op) {
  if (isa<AddOp, SubOp>(op) && !isBackward(op))
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      Operation *producer = operand.getDefiningOp();
      return shapeOf(operand) == shapeOf(op->getResult(0)) &&
             producer->getAttr(kIdAttr) != op->getAttr(kIdAttr);
    });
  return isa<AccumulateOp, PinOp>(op) ||
         (isa<MergeOp>(op) && op->getNumOperands() > 1);
}

static void collectUsesThroughViews(Value value,
                                    SmallVectorImpl<OpOperand *> &uses) {
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    if (isa<FactorOp>(user) && !isa<ReshapeOp>(user) &&
        kindOf(user) == Kind::View)
      collectUsesThroughViews(user->getResult(0), uses);
    else
      uses.push_back(&use);
  }
}

bool isFused(OpResult value) {
  Operation *producer = value.getOwner();
  SmallVector<OpOperand *> uses;
  collectUsesThroughViews(value, uses);
  if (uses.size() == 1 && isa<AccumulateOp>(uses.front()->getOwner()))
    return isa<EinsumOp, ScatterOp>(producer) ||
           kindOf(producer) == Kind::Stream;
  bool isCheap = isRecomputable(value);
  return kindOf(producer) == Kind::Stream && !isa<ReduceOp>(producer) &&
         llvm::all_of(uses, [&](OpOperand *use) {
           Operation *user = use->getOwner();
           if (!isa<ElementwiseOp, ReduceOp, MergeOp>(user))
             return false;
           return isCheap ||
                  (isBackward(user) == isBackward(producer) &&
                   (uses.size() == 1 ||
                    user->getAttr(kIdAttr) == producer->getAttr(kIdAttr)));
         });
}

} // namespace kerf
