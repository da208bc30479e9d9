// The model's blocks in a row, under one choice of strategies. The work is for
// each kind of block, not for each block.

#ifndef KERF_PASSES_PLANNER_COST_CHAIN_H
#define KERF_PASSES_PLANNER_COST_CHAIN_H

#include "passes/planner/cost/BlockCost.h"
#include "passes/planner/cost/Buckets.h"

namespace kerf::planner {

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

/// All that is the same under every layout that shares its catalog.
class Chain {
public:
  /// Without an `overlap`, it takes the fastest.
  Chain(Catalog &catalog, Cutting cuts, std::optional<int64_t> overlap = 0);

  struct Link {
    BlockCost cost;
    llvm::SmallVector<BucketUse, 2> buckets;
  };
  /// Each kind of block, with layers recomputed so, and with or without a
  /// weights phase.
  const std::vector<Link> &links(Recompute recompute, bool defersWeights) const;
  /// The steps that a link's cost is measured from.
  Trace traceOf(int routine, Recompute recompute, bool defersWeights) const;

  /// The same, were the loss's block to take all its rows at once.
  Chain withoutChunks() const;
  /// As in `Layout`.
  int64_t overlapOf(bool defersWeights) const;

  const Program &program;
  const std::vector<Strategy> choices;
  /// As in `Plan`.
  int64_t chunkRows;
  /// Those of `Program::distinctParameters`. Each block of a kind has a copy of
  /// those that only the first uses.
  const std::vector<Bucket> buckets;
  /// After each kind of block.
  std::vector<Boundary> boundaries;

private:
  /// What happens at the edges of a kind of block.
  struct Edges {
    BlockCost cost;
    /// Which buckets' members come in through which ops.
    std::vector<std::pair<int, int>> entries;
    /// The ops that take in an earlier block's result with no reshard.
    std::vector<int> arrivals;
  };

  const Form *formOf(int tensor) const;
  void addEdges(const BlockKind &kind);
  void lendArguments(Trace &trace) const;
  Trace blockingTraceOf(int routine, Recompute recompute,
                        bool defersWeights) const;

  Catalog &catalog;
  const Cutting cuts;
  std::vector<Edges> edges;
  mutable std::array<std::optional<int64_t>, 2> overlaps;
  mutable std::array<std::array<std::vector<Link>, 2>, 3> knownLinks;
};

/// A chain on one mesh, which sets what its buckets and messages cost.
class PricedChain {
public:
  PricedChain(const PriceList &prices, const Chain &chain)
      : prices(prices), chain(chain) {}

  /// Each bucket under the ZeRO stage of `layout`, held by one stage.
  const std::vector<BucketCost> &bucketCosts(const Layout &layout) const;

  const PriceList &prices;
  const Chain &chain;

private:
  mutable std::map<std::pair<int64_t, int64_t>, std::vector<BucketCost>>
      knownBuckets;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_CHAIN_H
