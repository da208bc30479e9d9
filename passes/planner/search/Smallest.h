// What comes closest when nothing fits.

#ifndef KERF_PASSES_PLANNER_SEARCH_SMALLEST_H
#define KERF_PASSES_PLANNER_SEARCH_SMALLEST_H

#include "passes/planner/cost/Timetables.h"
#include "passes/planner/search/Bounds.h"
#include "passes/planner/search/Candidate.h"

namespace kerf::planner {

/// The plan that needs the least memory, among the meshes that have the least
/// to hold. There is none if no layout can split the batch.
std::optional<Plan>
findSmallest(const std::vector<Layout> &layouts, const Pins &pins,
             Bounds &bounds, Timetables &timetables,
             llvm::function_ref<Candidate &(size_t layout)> candidateOf,
             llvm::function_ref<bool()> isLate);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_SMALLEST_H
