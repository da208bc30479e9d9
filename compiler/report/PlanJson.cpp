#include "compiler/report/PlanReport.h"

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

  json["alternatives"] = Json::array();
  for (const planner::Plan &alternative : report.alternatives)
    json["alternatives"].push_back(headline(alternative));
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
