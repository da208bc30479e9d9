#include "passes/planner/OpProfile.h"
#include "dialects/graph/ExpertOps.h"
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
  if (isa<EinsumOp, GroupedEinsumOp>(op))
    return Kind::Gemm;
  if (isa<AttentionOp, AttentionGradOp>(op))
    return Kind::Attention;
  if (isa<EmbeddingOp, ScatterOp>(op))
    return Kind::Lookup;
  return isa<AccumulateOp>(op) ? Kind::Accumulate : Kind::Stream;
}

/// Attention has so many products over the keys' size and over the values', of
/// which a causal mask leaves a triangle, and a window a band of that.
template <typename Op>
static double attentionFlops(Op op, double ofKeys, double ofValues) {
  Shape keys = shapeOf(op.getK());
  auto keySize = static_cast<double>(keys.back()),
       valueSize = static_cast<double>(shapeOf(op.getV()).back());
  // Sizes that differ are two factors of the iteration space.
  double products = keySize == valueSize
                        ? ofKeys + ofValues
                        : ofKeys / valueSize + ofValues / keySize;
  if (!op.getCausal())
    return 2 * products;
  double reach =
      std::min(static_cast<double>(op.getWindow().value_or(keys[1])) /
                   static_cast<double>(keys[1]),
               1.0);
  return 2 * products * (reach - reach * reach / 2);
}

double flopsPerPointOf(Operation *op) {
  if (auto attention = dyn_cast<AttentionOp>(op))
    return attentionFlops(attention, 1, 1);
  if (auto gradient = dyn_cast<AttentionGradOp>(op))
    return attentionFlops(gradient, 3, 2);
  return isa<EinsumOp>(op) ? 2 : 0;
}

bool takesPartial(Operation *op) {
  if (isa<AddOp, SubOp>(op) && !isBackward(op))
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      Operation *producer = operand.getDefiningOp();
      return shapeOf(operand) == shapeOf(op->getResult(0)) &&
             (!producer || producer->getAttr(kIdAttr) != op->getAttr(kIdAttr));
    });
  return isa<AccumulateOp, PinOp, CombineOp>(op) ||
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
  if (isa<RouteOp, DispatchOp, CombineOp>(producer))
    return false;
  SmallVector<OpOperand *> uses;
  collectUsesThroughViews(value, uses);
  if (uses.size() == 1 && isa<AccumulateOp>(uses.front()->getOwner()))
    return isa<EinsumOp, GroupedEinsumOp, ScatterOp>(producer) ||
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
