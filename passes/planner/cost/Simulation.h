// Prices one whole step, by playing its timetable.

#ifndef KERF_PASSES_PLANNER_COST_SIMULATION_H
#define KERF_PASSES_PLANNER_COST_SIMULATION_H

#include "passes/planner/cost/BlockCost.h"

namespace kerf::planner {

/// The stage of each block, when the stages hold these numbers of layers.
std::vector<int64_t> stagesOfBlocks(const Program &program,
                                    const std::vector<int64_t> &layers);

/// `layout` has its stages and the schedule of `timetable`.
Plan simulate(const PriceList &prices, const Layout &layout,
              const Timetable &timetable, const std::vector<Strategy> &choices,
              const ChainCost &chain);

/// How a parameter uses the tensor axis.
const Strategy &choiceOf(const Program &program, const Parameter &parameter,
                         const std::vector<Strategy> &choices);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_SIMULATION_H
