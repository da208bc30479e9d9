// The time and memory of each block, once every op has its strategy.

#ifndef KERF_PASSES_PLANNER_COST_BLOCKCOST_H
#define KERF_PASSES_PLANNER_COST_BLOCKCOST_H

#include "passes/planner/cost/Buckets.h"
#include "passes/planner/cost/Trace.h"

namespace kerf::planner {

inline constexpr std::array<Phase, 3> kPhases = {
    Phase::Forward, Phase::Backward, Phase::Weights};

template <typename Value>
struct ByPhase {
  std::array<Value, kPhases.size()> values = {};

  Value &operator[](Phase phase) { return values[static_cast<size_t>(phase)]; }
  const Value &operator[](Phase phase) const {
    return values[static_cast<size_t>(phase)];
  }
};

/// For one micro-batch on one device, of a block or of several in a row.
struct BlockCost {
  ByPhase<Price> prices;
  /// Kept from the forward pass for the backward pass, from there for the
  /// weights phase, and from the first for the last.
  int64_t savedBytes = 0, passedBytes = 0, savedLongerBytes = 0;
  /// Of those, what a single block saves just as it came from an earlier one.
  /// At the start of a part, the buffers that received it hold that.
  int64_t arrivedBytes = 0, arrivedLongerBytes = 0;
  /// Needed only while it runs.
  int64_t temporaryBytes = 0;
  /// Its inputs and outputs, which stay for the whole step.
  int64_t portBytes = 0;

  double seconds() const;
  void append(const BlockCost &next);
};

/// The phases in which a block reads a bucket's weights, and adds to its
/// gradient.
struct BucketUse {
  int bucket = 0;
  ByPhase<bool> reads, writes;
};

/// What passes between a block and the next.
struct Boundary {
  int64_t forwardBytes = 0, backwardBytes = 0;
  /// The same, as buffers in the arena.
  int64_t forwardHeldBytes = 0, backwardHeldBytes = 0;
};

/// The model's blocks under one choice of strategies.
class Chain {
public:
  Chain(const PriceList &prices, std::vector<Strategy> choices);

  struct Link {
    BlockCost cost;
    std::vector<BucketUse> buckets;
  };
  /// Each block, with its layers recomputed so, and with or without a weights
  /// phase.
  const std::vector<Link> &links(Recompute recompute, bool defersWeights) const;
  /// Each bucket under the ZeRO stage of `layout`, held by one stage.
  const std::vector<const BucketCost *> &
  bucketCosts(const Layout &layout) const;

  const PriceList &prices;
  const std::vector<Strategy> choices;
  const std::vector<Bucket> buckets;
  /// After each block.
  std::vector<Boundary> boundaries;

private:
  void lendArguments();
  void addTransfers(const std::vector<Strategy> &strategies);

  std::vector<Trace> traces;
  /// For each block: what happens at its edges, and which buckets' members
  /// come in through which ops.
  std::vector<BlockCost> edges;
  std::vector<std::vector<std::pair<int, int>>> entries;
  /// And the ops that take in an earlier block's result with no reshard.
  std::vector<std::vector<int>> arrivals;

  struct BucketCosts {
    std::map<BucketKind, BucketCost> byKind;
    std::vector<const BucketCost *> byBucket;
  };
  mutable std::map<std::pair<Recompute, bool>, std::vector<Link>> knownLinks;
  mutable std::map<std::pair<int64_t, int64_t>, BucketCosts> knownBuckets;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_BLOCKCOST_H
