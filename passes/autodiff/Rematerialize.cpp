#include "dialects/dist/DistDialect.h"
#include "passes/Passes.h"
#include "passes/planner/OpProfile.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_REMATERIALIZE
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// More arithmetic than this no longer hides behind a kernel's loads.
constexpr size_t kMostRepeatedOps = 4;

bool isSaved(Value value) { return llvm::any_of(value.getUsers(), isBackward); }

/// An op that takes partial sums would need them reduced, and a weight would
/// have to be gathered again.
bool isRepeatable(Operation *op) {
  return isa_and_nonnull<ElementwiseOp>(op) && !takesPartial(op) &&
         llvm::none_of(op->getOperands(), isWeight);
}

/// The ops that compute a value from others that are in memory anyway.
class Recipe {
public:
  explicit Recipe(Value value) : value(value) { add(value.getDefiningOp()); }

  /// Whether saving what it starts from takes no more than saving the value.
  bool pays() const {
    int64_t bytes = 0;
    for (Value source : unsaved)
      bytes += dist::bytesOf(source.getType());
    return ops.size() <= kMostRepeatedOps &&
           bytes <= dist::bytesOf(value.getType());
  }

  Value cloneBefore(Operation *user) const {
    OpBuilder builder(user);
    IRMapping mapping;
    for (Operation *op : ops)
      builder.clone(*op, mapping);
    return mapping.lookup(value);
  }

private:
  void add(Operation *op, size_t depth = 0) {
    for (Value operand : op->getOperands()) {
      // What is smaller than the value, as a row's mean is, counts as nothing.
      if (isSaved(operand) || isRecomputable(operand) ||
          typeOf(operand).getNumElements() < typeOf(value).getNumElements())
        continue;
      if (depth < kMostRepeatedOps && isRepeatable(operand.getDefiningOp()))
        add(operand.getDefiningOp(), depth + 1);
      else
        unsaved.insert(operand);
    }
    ops.insert(op);
  }

  Value value;
  llvm::SetVector<Operation *> ops;
  llvm::SetVector<Value> unsaved;
};

void rematerialize(Operation *op) {
  Value value = op->getResult(0);
  SmallVector<OpOperand *> uses;
  for (OpOperand &use : value.getUses())
    if (isBackward(use.getOwner()))
      uses.push_back(&use);
  // A GEMM needs its operand in memory, and writing that again takes time.
  if (uses.empty() || isRecomputable(value) ||
      !llvm::all_of(uses, [](OpOperand *use) {
        return isa<ElementwiseOp, ReduceOp>(use->getOwner());
      }))
    return;
  // With a copy for each use, each joins its user's kernel.
  if (Recipe recipe(value); recipe.pays())
    for (OpOperand *use : uses)
      use->set(recipe.cloneBefore(use->getOwner()));
}

struct Rematerialize : impl::RematerializeBase<Rematerialize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (Operation &op : function.front())
        if (isRepeatable(&op))
          rematerialize(&op);
  }
};

} // namespace
} // namespace kerf
