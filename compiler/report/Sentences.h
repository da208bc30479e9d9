// Says in words what limits a plan, and why another loses to it. Every figure
// is a term of the cost model, or the difference of two.

#ifndef KERF_COMPILER_REPORT_SENTENCES_H
#define KERF_COMPILER_REPORT_SENTENCES_H

#include "compiler/report/PlanReport.h"
#include "passes/planner/input/Words.h"

namespace kerf::report {

/// The farthest links that a group crosses.
enum class Reach : uint8_t { Node, Network, Pods };
Reach reachOf(const planner::Cluster &cluster, const planner::Layout &layout,
              const AxisPart &part);

/// Short enough for a row; as pins, it finds the same plan again.
std::string withoutStages(const planner::Layout &layout);
std::string describeModel(const PlanReport &report);
std::string describeWork(const Workload &workload);
std::string describeCluster(const planner::Cluster &cluster);

/// What takes the time of `explained`, and what its memory.
Words describeLimits(const PlanReport &report, const ExplainedPlan &explained);
/// How `other` differs from the report's plan, and why.
std::string compare(const PlanReport &report, const ExplainedPlan &other);
/// For a report with a budget.
std::string describeTraining(const PlanReport &report,
                             const planner::Plan &plan);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_SENTENCES_H
