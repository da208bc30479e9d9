// Parameters in the groups that they lie and travel in, and what each costs to
// hold, to reduce and to update.

#ifndef KERF_PASSES_PLANNER_COST_BUCKETS_H
#define KERF_PASSES_PLANNER_COST_BUCKETS_H

#include "passes/planner/cost/PriceList.h"

namespace kerf::planner {

/// How a parameter uses the tensor axis.
const Strategy &choiceOf(const Program &program, const Parameter &parameter,
                         const std::vector<Strategy> &choices);
/// The factor of a parameter that `ep` splits, or 0.
char bankedFactorOf(const Program &program, const Parameter &parameter);
/// It has the size of `ep`'s part of `dp`, but not that part's place.
Sharding shardingOf(const Program &program, const Parameter &parameter,
                    const Strategy &choice);

/// All that a bucket's price depends on.
struct BucketKind {
  /// Up to the end of its last member.
  int64_t elements = 0;
  /// Of the members that have padding.
  int64_t paddedElements = 0;
  int64_t members = 0;
  int64_t elementBytes = 4;
  bool isTrained = false;
  /// The parts of the tensor axis over which its gradient is partial.
  Axes partial;
  /// It holds experts, so `ep` neither reduces it nor splits it for ZeRO.
  bool isBanked = false;
  /// One micro-batch adds to some of its gradients in several goes.
  bool needsZeros = false;

  void add(const Shape &shape, const Sharding &sharding);
  auto operator<=>(const BucketKind &) const = default;
};

/// The parameters that the same blocks use, and that are reduced alike.
struct Bucket {
  BucketKind kind;
  /// In the program's order.
  std::vector<int> members;
  /// In increasing order.
  std::vector<int> blocks;

  bool isShared() const { return blocks.size() > 1; }
};

/// Of `parameters`, which are in increasing order.
std::vector<Bucket> formBuckets(const Program &program,
                                const std::vector<Strategy> &choices,
                                const std::vector<int> &parameters);

struct BucketCost {
  /// Held for the whole step.
  Memory memory;
  /// Under ZeRO 3 its weights are gathered before each use, and from ZeRO 2 on
  /// its gradient is scattered after each; they are whole meanwhile.
  Price gather, scatter;
  int64_t gatheredBytes = 0, unscatteredBytes = 0;
  /// Once a step: completing the gradient in the background and then across
  /// stages, the optimizer's step, and handing round the new weights.
  Price reduce, reduceAcrossStages, update, publish;
  /// The pass for the gradient's norm, where that is apart from `update`.
  Price measure;
};

/// Under the ZeRO stage of `layout`, when `stages` hold the bucket.
BucketCost priceBucket(const PriceList &prices, const Layout &layout,
                       const BucketKind &bucket,
                       const std::vector<int64_t> &stages = {});

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_BUCKETS_H
