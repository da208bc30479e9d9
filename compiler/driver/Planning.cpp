#include "compiler/driver/Planning.h"

#include "compiler/driver/ExpertSearch.h"
#include "compiler/report/Replay.h"
#include "passes/planner/input/Quantity.h"
#include "passes/planner/input/Words.h"
#include "passes/planner/search/Search.h"
#include "runtime/format/Error.h"

#include <bit>

namespace kerf::driver {

using planner::Plan;
using report::PlanReport;

report::ExplainedPlan explain(const Request &request,
                              const Compilation &compilation,
                              const Plan &plan) {
  return {plan, termsOf(report::Replay(compilation.program(plan.layout.ep),
                                       request.cluster, plan))};
}

static PlanReport reportOn(const Request &request,
                           const Compilation &compilation, const Plan &plan) {
  const planner::Program &program = compilation.program(plan.layout.ep);
  std::vector<report::ParameterView> parameters = compilation.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    report::ParameterView &view = parameters[i];
    Sharding sharding = shardingOf(program, plan, i);
    view.localShape = sharding.localShape(view.shape);
    for (size_t dim = 0; dim < view.shape.size(); ++dim)
      view.isPadded |= sharding.isPadded(view.shape, dim);
  }
  return {.modelName = request.model.name,
          .layers = program.layers(),
          .experts = program.experts,
          .traits = program.traits,
          .flops = flopsOf(program),
          .workload = compilation.workload(),
          .cluster = request.cluster,
          .plan = plan,
          .weights = weightsOf(parameters),
          .terms = explain(request, compilation, plan).terms,
          .alternatives = {},
          .against = {},
          .budget = {},
          .front = {},
          .remedies = {}};
}

namespace {

/// Plans again with one thing changed at a time, and keeps the changes that
/// fit.
class RemedySearch {
public:
  RemedySearch(const Request &request, const Compilation &compilation,
               Deadline deadline, PlanReport &report)
      : request(request), compilation(compilation),
        program(compilation.program()), deadline(deadline), report(report),
        closest(report.plan.fullest().memory) {}

  void run() {
    tryWithoutPins();
    tryMoreDevices();
    tryLighterWork();
    report.remedies.push_back(
        {"devices with " + formatBytes(closest.totalBytes()) + " of memory",
         report.plan});
  }

private:
  /// Each series of searches is cut off here, to keep the answer quick.
  static constexpr int kMostAttempts = 5;

  bool attempt(const std::string &change, const Compilation &changed,
               const planner::Cluster &cluster, const planner::Pins &pins) {
    try {
      Plan plan = searchEachEp(changed, cluster, pins, {.deadline = deadline})
                      .ranked.front();
      if (plan.fits)
        report.remedies.push_back({change, plan});
      return plan.fits;
    } catch (const InputError &) {
      return false;
    }
  }

  bool attempt(const std::string &change, const Workload &workload) {
    try {
      return attempt(change, Compilation(request.model, workload),
                     request.cluster, request.pins);
    } catch (const InputError &) {
      return false;
    }
  }

  bool hasPins() const { return request.pins != planner::Pins(); }

  void tryWithoutPins() {
    if (hasPins())
      attempt("a layout that is not pinned", compilation, request.cluster, {});
  }

  void tryMoreDevices() {
    planner::Cluster cluster = request.cluster;
    int64_t room = cluster.device.memoryBytes - cluster.device.reservedBytes;
    if (room <= 0 || !report.remedies.empty())
      return;
    // No layout holds less than an even share of the weights and their state.
    int64_t stateBytes = 0;
    for (const planner::Parameter &parameter : program.parameters) {
      int64_t floats = program.train && parameter.isTrained
                           ? 1 + program.optimizerStates
                           : 0;
      stateBytes +=
          elementsOf(parameter.shape) * (parameter.elementBytes + 4 * floats);
    }
    auto least = static_cast<uint64_t>(
        std::max(cluster.devices + 1, ceilDiv(stateBytes, room)));
    cluster.devices = static_cast<int64_t>(std::bit_ceil(least));
    Words name = split(cluster.name, ':');
    for (int i = 0; i < kMostAttempts && cluster.devices <= 65536;
         ++i, cluster.devices *= 2) {
      if (!cluster.device.isGpu())
        cluster.devicesPerNode = cluster.devices;
      std::string change =
          name.size() == 2
              ? "--cluster " + name[0] + ":" + std::to_string(cluster.devices)
              : counted(cluster.devices, "device");
      if (attempt(change + (hasPins() ? " with no pins" : ""), compilation,
                  cluster, {}))
        return;
    }
  }

  void tryLighterWork() {
    const Workload &workload = report.workload;
    constexpr double kUsualCapacity = 1.5;
    if (program.experts > 1 &&
        (workload.capacity == 0 || workload.capacity > kUsualCapacity)) {
      Workload lighter = workload;
      lighter.capacity = kUsualCapacity;
      attempt("--capacity 1.5", lighter);
    }
    if (workload.trains() && workload.optimizer != "sgd") {
      Workload lighter = workload;
      lighter.optimizer = "sgd";
      attempt("--optimizer sgd", lighter);
    }
    if (workload.dtype != "bf16") {
      Workload lighter = workload;
      lighter.dtype = "bf16";
      attempt("--dtype bf16", lighter);
    }
    if (closest.activationBytes <= report.bytesOver())
      return;
    Workload shorter = workload;
    for (int i = 0; i < kMostAttempts && shorter.sequence >= 4; ++i) {
      shorter.sequence /= 2;
      if (attempt("--seq " + std::to_string(shorter.sequence), shorter))
        return;
    }
  }

  const Request &request;
  const Compilation &compilation;
  const planner::Program &program;
  Deadline deadline;
  PlanReport &report;
  planner::Memory closest;
};

} // namespace

Deadline deadlineOf(const Flags &flags) {
  if (!flags.timeLimit)
    return std::nullopt;
  constexpr double kLongestSeconds = 1e6;
  std::optional<double> seconds =
      parseQuantity(*flags.timeLimit, Unit::Seconds);
  if (!seconds || *seconds < 0)
    throw InputError("--time-limit " + *flags.timeLimit + " needs " +
                     describe(Unit::Seconds));
  std::chrono::duration<double> limit(std::min(*seconds, kLongestSeconds));
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<std::chrono::nanoseconds>(limit);
}

PlanReport searchPlans(const Request &request, const Compilation &compilation,
                       const planner::SearchOptions &options) {
  planner::SearchResult result =
      searchEachEp(compilation, request.cluster, request.pins, options);
  std::vector<Plan> &plans = result.ranked;
  PlanReport report = reportOn(request, compilation, plans.front());
  for (size_t i = 1; i < plans.size(); ++i)
    report.alternatives.push_back(explain(request, compilation, plans[i]));
  report.front = std::move(result.front);
  report.isComplete = result.isComplete;
  return report;
}

PlanReport searchPlans(const Flags &flags, const Request &request,
                       const Compilation &compilation, int64_t count) {
  Deadline deadline = deadlineOf(flags);
  PlanReport report =
      searchPlans(request, compilation,
                  {static_cast<size_t>(count), flags.front, deadline});
  if (!report.plan.fits)
    RemedySearch(request, compilation, deadline, report).run();
  return report;
}

PlanReport estimatePlan(const Request &request,
                        const Compilation &compilation) {
  return reportOn(request, compilation,
                  estimateAtEp(compilation, request.cluster, request.pins));
}

std::string describeMisfit(const PlanReport &report) {
  Words changes;
  for (const report::Remedy &remedy : report.remedies)
    changes.push_back(remedy.change);
  const planner::Layout &layout = report.plan.layout;
  return "nothing fits: the closest plan, dp=" + std::to_string(layout.dp) +
         ",tp=" + std::to_string(layout.tp) +
         ",pp=" + std::to_string(layout.pp) +
         (layout.cp > 1 ? ",cp=" + std::to_string(layout.cp) : "") +
         (layout.ep > 1 ? ",ep=" + std::to_string(layout.ep) : "") +
         ", needs " + formatBytes(report.plan.peakBytes()) + " on a device, " +
         formatBytes(report.bytesOver()) + " over the limit of " +
         formatBytes(report.cluster.device.memoryBytes) +
         "; it would fit with " + either(changes);
}

} // namespace kerf::driver
