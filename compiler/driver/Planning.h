// Asks the planner, and puts its answer in the user's terms.

#ifndef KERF_COMPILER_DRIVER_PLANNING_H
#define KERF_COMPILER_DRIVER_PLANNING_H

#include "compiler/driver/Compilation.h"
#include "compiler/driver/Request.h"
#include "compiler/report/PlanReport.h"
#include "passes/planner/search/Search.h"

namespace kerf::driver {

using Deadline = std::optional<std::chrono::steady_clock::time_point>;

/// When `--time-limit` runs out, if it starts now.
Deadline deadlineOf(const Flags &flags);

/// If no plan fits, the closest.
report::PlanReport searchPlans(const Request &request,
                               const Compilation &compilation,
                               const planner::SearchOptions &options);

/// The best of `count` plans, within any time limit in `flags`. If none fits:
/// the closest, and what would fit.
report::PlanReport searchPlans(const Flags &flags, const Request &request,
                               const Compilation &compilation, int64_t count);

report::PlanReport estimatePlan(const Request &request,
                                const Compilation &compilation);

report::ExplainedPlan explain(const Request &request,
                              const Compilation &compilation,
                              const planner::Plan &plan);

/// One line: by how much the closest plan is over, and what would fit.
std::string describeMisfit(const report::PlanReport &report);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_PLANNING_H
