#include "passes/prepare/OpChain.h"
#include "dialects/graph/GraphDialect.h"

#include <numeric>

using namespace mlir;

namespace kerf {

using namespace graph;

Origins::Origins(Block &block, const BitVector &parameterArguments) {
  for (BlockArgument argument : block.getArguments()) {
    bool isParameter = argument.getArgNumber() < parameterArguments.size() &&
                       parameterArguments[argument.getArgNumber()];
    origins[argument] = {!isParameter, isParameter};
  }
  for (Operation &op : block) {
    // Like an input, the result of a call must stay where it is.
    Origin origin{isa<InputOp, func::CallOp>(op), isa<ParameterOp>(op)};
    for (Value operand : op.getOperands()) {
      origin.input |= hasInput(operand);
      origin.parameter |= hasParameter(operand);
    }
    for (Value result : op.getResults())
      origins[result] = origin;
  }
}

bool Origins::isProduct(Operation *op) const {
  auto isWeighty = [&](Value operand) { return isWeight(operand); };
  if (!isa<FactorOp>(op) || isa<ElementwiseOp>(op) ||
      llvm::none_of(op->getOperands(), isWeighty) || isWeight(op->getResult(0)))
    return false;
  FactorRule rule = cast<FactorOp>(op).getFactorRule();
  return !rule.positions &&
         std::ranges::count(rule.factors, FactorKind::Reduction, &Factor::kind);
}

std::vector<int64_t> findCrossingBytes(ArrayRef<Operation *> ops) {
  DenseMap<Value, size_t> lastUses;
  for (auto [at, op] : llvm::enumerate(ops))
    for (Value operand : op->getOperands())
      lastUses[operand] = at;
  std::vector<int64_t> bytes(ops.size() + 1);
  for (auto [at, op] : llvm::enumerate(ops))
    for (Value result : op->getResults())
      if (auto last = lastUses.find(result); last != lastUses.end()) {
        int64_t size = typeOf(result).getNumElements() *
                       ceilDiv(elementOf(result).getIntOrFloatBitWidth(), 8);
        bytes[at + 1] += size;
        bytes[last->second + 1] -= size;
      }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

void sinkToFirstUsers(Block &block, function_ref<bool(Operation *)> test) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (!test(&op) || op.use_empty())
      continue;
    Operation *first =
        *llvm::min_element(op.getUsers(), [](Operation *a, Operation *b) {
          return a->isBeforeInBlock(b);
        });
    if (first->getNumResults() > 0)
      op.moveBefore(first);
  }
}

static uint64_t tokenOf(Operation *op) {
  // A layer that is written as one is never part of another.
  if (op->hasAttr(kLayerAttr))
    return llvm::hash_value(op);
  return llvm::hash_combine(op->getName(), TypeRange(op->getOperandTypes()),
                            TypeRange(op->getResultTypes()));
}

/// The ops whose value is used in one way at different depths of the model, and
/// the light ops that only they need.
static DenseSet<Operation *> findShared(ArrayRef<Operation *> ops,
                                        const Origins &origins) {
  DenseSet<Operation *> shared;
  // The products on the longest way from an op to the end.
  DenseMap<Operation *, int64_t> heights;
  for (Operation *op : llvm::reverse(ops)) {
    bool isProduct = origins.isProduct(op), isShared = false;
    int64_t height = 0;
    llvm::SmallDenseMap<std::pair<uint64_t, unsigned>, int64_t> ways;
    for (OpOperand &use : op->getUses()) {
      int64_t below = heights.lookup(use.getOwner());
      height = std::max(height, below);
      isShared |=
          ways.try_emplace({tokenOf(use.getOwner()), use.getOperandNumber()},
                           below)
              .first->second != below;
    }
    heights[op] = height + isProduct;
    bool servesShared =
        !isProduct && llvm::all_of(op->getUsers(), [&](Operation *user) {
          return shared.contains(user);
        });
    if (isa<FactorOp>(op) && (isShared || servesShared))
      shared.insert(op);
  }
  return shared;
}

OpChain::OpChain(Block &block, const Origins &origins) {
  for (Operation &op : block)
    if (isa<FactorOp, func::CallOp>(op))
      (origins.isConstant(op.getResult(0)) ? constants : ops).push_back(&op);
  hoisted = findShared(ops, origins);

  // An op that moves takes the place of the one that it moves to. Places never
  // fall along a use, so a stable sort keeps operands before their users.
  DenseMap<Operation *, int64_t> places;
  auto sinks = [&](Operation *op) {
    return origins.isWeight(op->getResult(0)) && !hoisted.contains(op);
  };
  for (auto [at, op] : llvm::enumerate(ops)) {
    int64_t place = 0;
    if (hoisted.contains(op))
      for (Value operand : op->getOperands())
        place = std::max(place, places.lookup(operand.getDefiningOp()));
    else if (!sinks(op))
      place = static_cast<int64_t>(at) + 1;
    places[op] = place;
  }
  for (Operation *op : llvm::reverse(ops))
    if (sinks(op)) {
      int64_t place = std::ssize(ops);
      for (Operation *user : op->getUsers())
        place = std::min(place, places.lookup_or(user, place));
      places[op] = place;
    }
  std::ranges::stable_sort(ops, {},
                           [&](Operation *op) { return places.lookup(op); });
  std::ranges::transform(ops, std::back_inserter(tokens), tokenOf);
}

} // namespace kerf
