// What `kerf plan` and `kerf estimate` say, as a table or as JSON.

#ifndef KERF_COMPILER_REPORT_PLANREPORT_H
#define KERF_COMPILER_REPORT_PLANREPORT_H

#include "compiler/Workload.h"
#include "compiler/report/Terms.h"
#include "compiler/report/Weights.h"
#include "passes/planner/cost/Cluster.h"
#include "passes/planner/cost/Traits.h"

#include <cmath>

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

/// `--tokens` and `--price`.
struct Budget {
  std::optional<double> tokens, price;
};

/// A whole run. The cluster is paid for, idle devices too.
struct Training {
  double tokens = 0, steps = 0, seconds = 0, deviceHours = 0;
  std::optional<double> cost;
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
  Terms terms;
  std::vector<ExplainedPlan> alternatives;
  std::optional<ExplainedPlan> against;
  Budget budget;
  /// Time against memory, fastest first.
  std::vector<planner::Plan> front;
  /// False if the time limit cut the search short.
  bool isComplete = true;
  /// Only if the plan does not fit.
  std::vector<Remedy> remedies;

  /// The share of the devices' peak rate that the model's arithmetic uses.
  double utilisation(double seconds) const {
    return flops / (seconds * real(cluster.devices) *
                    cluster.device.peakFlopsPerSecond);
  }
  double utilisation() const { return utilisation(plan.stepSeconds); }
  /// Rows, for a model without a sequence.
  double tokensInStep() const {
    return real(workload.batch * std::max<int64_t>(workload.sequence, 1));
  }
  /// Of a thousand steps, unless the budget has tokens.
  Training trainingOf(const planner::Plan &which) const {
    double tokens = budget.tokens.value_or(1000 * tokensInStep());
    double steps = std::ceil(tokens / tokensInStep()),
           seconds = steps * which.stepSeconds;
    double hours = seconds * real(cluster.devices) / 3600;
    return {tokens, steps, seconds, hours,
            budget.price ? std::optional(hours * *budget.price) : std::nullopt};
  }
  std::string deviceWord() const {
    return cluster.device.isGpu() ? "GPU" : "rank";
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
