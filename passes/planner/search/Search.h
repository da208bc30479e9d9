// The planner's two questions: what is best, and what does this cost?

#ifndef KERF_PASSES_PLANNER_SEARCH_SEARCH_H
#define KERF_PASSES_PLANNER_SEARCH_SEARCH_H

#include "passes/planner/Plan.h"
#include "passes/planner/Program.h"
#include "passes/planner/cost/Cluster.h"

namespace kerf::planner {

/// The fastest plans that fit and keep to `pins`, best first: at most `count`,
/// and one for each mesh and micro-batch size. If none fits, the one
/// plan that needs the least memory. Throws `InputError` if the pins are
/// impossible.
std::vector<Plan> search(const Program &program, const Cluster &cluster,
                         const Pins &pins, size_t count);

/// The layout with the first value for each key that is not pinned, stages cut
/// evenly, and ops placed for the least time, whether or not it fits.
Plan estimate(const Program &program, const Cluster &cluster, const Pins &pins);

/// How a parameter lies on the mesh.
Sharding shardingOf(const Program &program, const Plan &plan, size_t parameter);

/// The arithmetic of one step's GEMMs and attention, on all devices together.
double flopsOf(const Program &program);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_SEARCH_H
