// Where to cut the chain of blocks into stages.

#ifndef KERF_PASSES_PLANNER_SEARCH_STAGECUT_H
#define KERF_PASSES_PLANNER_SEARCH_STAGECUT_H

#include "passes/planner/cost/BlockCost.h"

namespace kerf::planner {

/// Layers for each stage, differing by one at most. The stages at the ends,
/// which also hold whatever comes before and after the layers, are the last to
/// get more.
std::vector<int64_t> cutEvenly(int64_t layers, int64_t stages);

/// Layers for each stage, so that the fullest stage is over the device's memory
/// by as little as possible, and then the slowest is as fast as possible.
std::vector<int64_t> cutByCost(const PriceList &prices,
                               const Timetable &timetable,
                               const std::vector<Strategy> &choices,
                               const ChainCost &chain);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_STAGECUT_H
