// What `kerf plan` and `kerf estimate` say, as a table or as JSON.

#ifndef KERF_COMPILER_REPORT_PLANREPORT_H
#define KERF_COMPILER_REPORT_PLANREPORT_H

#include "compiler/Workload.h"
#include "compiler/report/Weights.h"
#include "passes/planner/Plan.h"
#include "passes/planner/cost/Cluster.h"
#include "passes/planner/cost/Traits.h"

namespace kerf::report {

inline constexpr const char *kPlanFormat = "kerf-plan";
inline constexpr int64_t kPlanVersion = 1;

/// Times assume that the busiest expert gets so many times the average one's
/// tokens.
inline constexpr double kAssumedImbalance = 1;

/// A change to the request under which a plan fits.
struct Remedy {
  /// The flags to use, or what else to do.
  std::string change;
  planner::Plan plan;
};

struct PlanReport {
  std::string modelName;
  int64_t layers = 0;
  /// As `Program::experts`.
  int64_t experts = 0;
  planner::Traits traits;
  /// Of one step, on all devices together.
  double flops = 0;
  Workload workload;
  planner::Cluster cluster;
  planner::Plan plan;
  std::vector<Weight> weights;
  std::vector<planner::Plan> alternatives;
  /// Time against memory, fastest first.
  std::vector<planner::Plan> front;
  /// False if the time limit cut the search short.
  bool isComplete = true;
  /// Only if the plan does not fit.
  std::vector<Remedy> remedies;

  /// The share of the devices' peak rate that the model's arithmetic uses.
  double utilisation() const {
    return flops / (plan.stepSeconds * static_cast<double>(cluster.devices) *
                    cluster.device.peakFlopsPerSecond);
  }
  int64_t bytesOver() const {
    return std::max<int64_t>(plan.peakBytes() - cluster.device.memoryBytes, 0);
  }
};

/// A plan file.
nlohmann::ordered_json toJson(const PlanReport &report);
std::string toTable(const PlanReport &report);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_PLANREPORT_H
