// Where to cut the chain of blocks into stages.

#ifndef KERF_PASSES_PLANNER_SEARCH_STAGECUT_H
#define KERF_PASSES_PLANNER_SEARCH_STAGECUT_H

#include "passes/planner/cost/Timetables.h"

namespace kerf::planner {

/// Layers for each stage, differing by one at most. The stages at the ends,
/// which also hold whatever comes before and after the layers, are the last to
/// get more.
std::vector<int64_t> cutEvenly(int64_t layers, int64_t stages);

/// Layers for each part of the pipeline, so that the fullest is over its share
/// of the device's memory by as little as possible, and then the slowest is as
/// fast as possible. It takes every layer as recomputed in the way of `layout`.
std::vector<int64_t> cutByCost(const Chain &chain, const Layout &layout,
                               const SlottedTimetable &timetable);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_STAGECUT_H
