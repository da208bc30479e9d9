#include "compiler/report/PlanReport.h"

#include "compiler/report/Sentences.h"
#include "compiler/report/Sweep.h"
#include "passes/planner/input/JsonObject.h"

#include <nlohmann/json.hpp>

namespace kerf::report {

static Json toJson(const Workload &workload) {
  return {
      {"batch", workload.batch},
      {"seq", workload.sequence ? Json(workload.sequence) : Json()},
      {"mode", workload.mode},
      {"dtype", workload.dtype},
      {"optimizer", workload.optimizer},
      {"dropout", workload.dropout},
      {"padded", workload.padded},
      {"capacity", workload.capacity > 0 ? Json(workload.capacity) : Json()},
      {"framework", workload.framework}};
}

static Json toJson(const planner::Traits &traits) {
  Json heads = Json::array();
  for (auto [queries, keys] : traits.heads)
    heads.push_back({{"queries", queries}, {"keys", keys}});
  return {{"heads", heads},
          {"widths", traits.widths},
          {"table_rows", traits.tableRows},
          {"experts", traits.experts},
          {"tied", traits.hasTiedParameter}};
}

static Json toJson(const planner::Memory &memory) {
  return {{"weight_bytes", memory.weightBytes},
          {"gradient_bytes", memory.gradientBytes},
          {"optimizer_bytes", memory.optimizerBytes},
          {"activation_bytes", memory.activationBytes},
          {"reserved_bytes", memory.reservedBytes}};
}

static Json headline(const planner::Plan &plan) {
  return {{"layout", toJson(plan.layout)},
          {"step_seconds", plan.stepSeconds},
          {"peak_bytes", plan.peakBytes()}};
}

static Json toJson(const Terms &terms) {
  Json json;
  for (const TermName &name : kTermNames)
    json[name.key + std::string("_seconds")] = terms[name.term];
  return json;
}

static Json toJson(const Training &training) {
  constexpr double kDaySeconds = 86400;
  Json json = {{"tokens", training.tokens},
               {"steps", training.steps},
               {"days", training.seconds / kDaySeconds},
               {"device_hours", training.deviceHours}};
  if (training.cost)
    json["cost"] = *training.cost;
  return json;
}

static Json rivalOf(const PlanReport &report, const ExplainedPlan &other) {
  Json json = headline(other.plan);
  json["terms"] = toJson(other.terms);
  json["why"] = compare(report, other);
  return json;
}

static void addComparisons(const PlanReport &report, Json &json) {
  json["alternatives"] = Json::array();
  for (const ExplainedPlan &alternative : report.alternatives)
    json["alternatives"].push_back(rivalOf(report, alternative));
  if (report.against) {
    const planner::Plan &plan = report.against->plan;
    Json &against = json["against"] = rivalOf(report, *report.against);
    against["fits"] = plan.fits;
    against["speedup"] = plan.stepSeconds / report.plan.stepSeconds;
    if (report.budget.tokens)
      against["training"] = toJson(report.trainingOf(plan));
  }
}

Json toJson(const Sweep &sweep) {
  const PlanReport &first = sweep.sizes.front(), *smallest = sweep.smallest();
  Json json = {{"format", "kerf-sweep"}, {"version", kPlanVersion}};
  json["model"] = {{"name", first.modelName},
                   {"parameters", countParameters(first.weights)}};
  json["request"] = toJson(first.workload);
  json["smallest_that_fits"] =
      smallest ? Json(smallest->cluster.devices) : Json();
  std::map<int64_t, Json> sizes;
  for (const auto &[devices, reason] : sweep.refusals)
    sizes[devices] = {
        {"devices", devices}, {"fits", false}, {"refused", reason}};
  for (const PlanReport &size : sweep.sizes) {
    Json &row =
        sizes[size.cluster.devices] = {{"devices", size.cluster.devices},
                                       {"fits", size.plan.fits},
                                       {"complete", size.isComplete}};
    row.update(headline(size.plan));
    if (size.plan.fits)
      row.update({{"speedup", sweep.speedupOf(size)},
                  {"efficiency", sweep.efficiencyOf(size)},
                  {"utilisation", size.utilisation()},
                  {"training", toJson(size.trainingOf(size.plan))}});
  }
  for (auto &[devices, row] : sizes)
    json["sizes"].push_back(std::move(row));
  return json;
}

Json toJson(const PlanReport &report) {
  const planner::Plan &plan = report.plan;
  Json json = {{"format", kPlanFormat}, {"version", kPlanVersion}};
  json["model"] = {{"name", report.modelName},
                   {"parameters", countParameters(report.weights)},
                   {"layers", report.layers},
                   {"step_flops", report.flops},
                   {"traits", toJson(report.traits)}};
  json["request"] = toJson(report.workload);
  json.update(headline(plan));
  json["fits"] = plan.fits;
  json["over_bytes"] = report.bytesOver();
  json["communication_bytes"] = plan.communicationBytes();
  json["micro_batches"] = plan.microBatches;
  if (report.experts > 0)
    json["imbalance"] = kAssumedImbalance;
  json["utilisation"] = report.utilisation();
  json["time"] = {
      {"compute_seconds", plan.busiest().computeSeconds},
      {"communication_seconds", plan.busiest().communicationSeconds},
      {"bubble_seconds", plan.bubbleSeconds()}};
  json["memory"] = toJson(plan.fullest().memory);
  for (const planner::StageCost &stage : plan.stages)
    json["stages"].push_back(
        {{"compute_seconds", stage.computeSeconds},
         {"communication_seconds", stage.communicationSeconds},
         {"communication_bytes", stage.communicationBytes},
         {"memory", toJson(stage.memory)}});

  json["terms"] = toJson(report.terms);
  json["limits"] = describeLimits(report, {plan, report.terms});
  if (report.budget.tokens)
    json["training"] = toJson(report.trainingOf(plan));
  addComparisons(report, json);
  json["front"] = Json::array();
  for (const planner::Plan &point : report.front)
    json["front"].push_back(headline(point));
  json["complete"] = report.isComplete;
  for (const Remedy &remedy : report.remedies) {
    json["would_fit"].push_back({{"change", remedy.change}});
    json["would_fit"].back().update(headline(remedy.plan));
  }
  json["cluster"] = toJson(report.cluster);

  // Names are distinct, so there is no need to search the object for each.
  Json::object_t weights;
  weights.reserve(report.weights.size());
  for (const Weight &weight : report.weights)
    weights.emplace_back(weight.name, Json{{"shape", weight.shape},
                                           {"local_shape", weight.localShape}});
  json["parameters"] = std::move(weights);
  return json;
}

} // namespace kerf::report
