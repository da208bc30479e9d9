// Where to cut the chain of blocks into stages.

#ifndef KERF_PASSES_PLANNER_SEARCH_STAGECUT_H
#define KERF_PASSES_PLANNER_SEARCH_STAGECUT_H

#include "passes/planner/cost/Chain.h"

namespace kerf::planner {

/// Layers for each stage, differing by one at most. The stages at the ends,
/// which also hold whatever comes before and after the layers, are the last to
/// get more.
std::vector<int64_t> cutEvenly(int64_t layers, int64_t stages);

/// Like `cutEvenly`, but the last part gives up the layers that take as long as
/// what follows them.
std::vector<int64_t> cutSparingLast(const PricedChain &priced,
                                    const Layout &layout);

/// Layers for each stage, so that the fullest is over its share
/// of `memoryBytes` by as little as possible, and then the slowest is as fast
/// as possible. It takes every layer as recomputed in the way of `layout`.
std::vector<int64_t> cutByCost(const PricedChain &priced, const Layout &layout,
                               int64_t memoryBytes);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_STAGECUT_H
