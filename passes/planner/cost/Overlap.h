// The tensor axis's collectives, beside GEMMs.

#ifndef KERF_PASSES_PLANNER_COST_OVERLAP_H
#define KERF_PASSES_PLANNER_COST_OVERLAP_H

#include "passes/planner/cost/Trace.h"

namespace kerf::planner {

/// The values of a layout's `overlap` that are tried, besides 0. More pieces
/// hide little more, and would loosen the search's bounds.
inline constexpr std::array<int64_t, 3> kOverlaps = {1, 2, 4};

/// Moves and prices steps as `--exec-overlap-collectives` runs them. Returns
/// the time that this saves.
double overlapCollectives(Trace &trace, Catalog &catalog, const Cutting &cuts,
                          int64_t overlap);

/// No collective of this pass costs less than that share of its time, under
/// this `overlap` or a smaller one.
double leastExposedShare(const Device &device, int64_t overlap, bool backward);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_OVERLAP_H
