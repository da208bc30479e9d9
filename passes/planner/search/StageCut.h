// Where to cut the chain of blocks into stages.

#ifndef KERF_PASSES_PLANNER_SEARCH_STAGECUT_H
#define KERF_PASSES_PLANNER_SEARCH_STAGECUT_H

#include "passes/planner/cost/Chain.h"

namespace kerf::planner {

/// Layers for each stage, differing by one at most. The stages at the ends,
/// which also hold whatever comes before and after the layers, are the last to
/// get more.
std::vector<int64_t> cutEvenly(int64_t layers, int64_t stages);

/// `cutEvenly`, and if it differs, the same with a last part that gives up as
/// many layers as the FLOPs after them are worth.
std::vector<std::vector<int64_t>> listEvenCuts(const Program &program,
                                               int64_t parts);

/// Layers for each stage, so that the fullest is over its share
/// of `memoryBytes` by as little as possible, and then the slowest is as fast
/// as possible. It takes every layer as recomputed in the way of `layout`.
std::vector<int64_t> cutByCost(const PricedChain &priced, const Layout &layout,
                               int64_t memoryBytes);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_STAGECUT_H
