// A plan played once more, to see inside its totals. Its ops are placed
// already, so this searches nothing.

#ifndef KERF_COMPILER_REPORT_REPLAY_H
#define KERF_COMPILER_REPORT_REPLAY_H

#include "passes/planner/cost/Simulation.h"

namespace kerf::report {

/// The model's blocks, cut as a plan cuts them.
struct PlacedModel {
  PlacedModel(const planner::Program &program, const planner::Cluster &cluster,
              const planner::Plan &plan);
  /// Its members refer to each other.
  PlacedModel(const PlacedModel &) = delete;

  /// It only remembers prices.
  mutable planner::Catalog catalog;
  const planner::Cutting cuts;
  const planner::Chain chain;
  const planner::PricedChain priced;
};

/// Where one stage's time goes. Together they are its compute and
/// communication.
struct StageSplit {
  /// The passes of all micro-batches.
  planner::Price passes;
  double messageSeconds = 0;
  /// After the last pass: the communication that completes the gradients and
  /// hands round the weights, and the optimizer's kernels.
  double gradientSeconds = 0, updateSeconds = 0;
};

class Replay {
public:
  Replay(const planner::Program &program, const planner::Cluster &cluster,
         const planner::Plan &plan);

  const planner::Chain::Link &linkOf(size_t block,
                                     planner::Recompute recompute) const;
  const planner::Chain::Link &linkOf(size_t block) const {
    return linkOf(block, places[block].recompute);
  }
  /// As it runs: with what is recomputed, joined, overlapped or put off.
  planner::Trace traceOf(size_t block) const;
  /// Those of a part, in the order in which a phase runs them.
  std::vector<size_t> blocksOf(int64_t part, Phase phase) const;

  const planner::Program &program;
  const planner::Cluster &cluster;
  const planner::Plan &plan;
  const PlacedModel model;
  const Pipeline pipeline;
  const std::vector<planner::BlockPlace> places;
  planner::Recording recording;
  std::vector<StageSplit> stages;
};

/// The key of a layout that a collective over `axes` is owed to: `tp`, `cp`,
/// `ep` or `dp`.
std::string keyOf(const Axes &axes, const planner::Layout &layout);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_REPLAY_H
