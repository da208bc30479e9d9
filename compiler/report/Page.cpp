#include "compiler/report/Page.h"

#include "compiler/report/PageDetails.h"
#include "compiler/report/Sentences.h"
#include "compiler/report/TextTable.h"

#include <nlohmann/json.hpp>

namespace kerf::report {
namespace {

using planner::Plan;

/// In the order in which the plans come, until their details take so much.
constexpr size_t kDetailBytes = 250'000;

Json clusterData(const planner::Cluster &cluster) {
  return {{"name", cluster.name},
          {"text", describeCluster(cluster)},
          {"device", cluster.device.name},
          {"devices", cluster.devices},
          {"perNode", std::min(cluster.devicesPerNode, cluster.devices)},
          {"nodesInPod", cluster.pod ? cluster.pod->nodes : 0},
          {"memory", cluster.device.memoryBytes},
          {"nodeRate", cluster.nodeLink.bytesPerSecond},
          {"cardRate", cluster.network.bytesPerSecond},
          {"cards", cluster.networkCards}};
}

/// Each axis as [name, size, stride, reach], from the farthest links to the
/// fastest.
Json meshData(const planner::Cluster &cluster, const planner::Layout &layout) {
  Mesh mesh = layout.mesh();
  Json axes = Json::array();
  auto add = [&](const std::string &name, const AxisPart &part) {
    axes.push_back(
        {name, part.size, mesh.strideOf(part), reachOf(cluster, layout, part)});
  };
  for (const AxisPart &axis : mesh.axes) {
    if (axis.size > 1)
      add(axis.axis.str(), axis);
    if (axis.axis == kDataAxis && layout.ep > 1)
      add("ep", layout.expertAxes().front());
  }
  return axes;
}

class PageWriter {
public:
  PageWriter(const PlanReport &report, const ModelParts &model) : model(model) {
    data = {{"model", report.modelName},
            {"size", describeModel(report)},
            {"work", describeWork(report.workload)},
            {"unit", report.workload.sequence ? "tokens" : "rows"},
            {"inStep", report.tokensInStep()},
            {"deviceWord", report.deviceWord()}};
    for (const TermName &name : kTermNames)
      data["terms"].push_back(
          {{"key", name.key}, {"group", name.group}, {"words", name.words}});
  }

  /// A plan that has been added already keeps its first role.
  Json &add(const PlanReport &report, const Plan &plan,
            const std::string &role) {
    auto [entry, isNew] = indices.try_emplace(
        toString(plan.layout) + report.cluster.name, plans.size());
    if (!isNew)
      return plans[entry->second];
    Replay replay(model.programOf(plan.layout.ep), report.cluster, plan);
    ExplainedPlan explained{plan, termsOf(replay)};
    Json json = {{"role", role},
                 {"pins", toString(plan.layout)},
                 {"cluster", pool.add(clusterData(report.cluster))},
                 {"mesh", pool.add(meshData(report.cluster, plan.layout))},
                 {"microBatches", plan.microBatches},
                 {"seconds", plan.stepSeconds},
                 {"utilisation", brief(report.utilisation(plan.stepSeconds))},
                 {"memory", memoryData(plan.fullest().memory)}};
    for (double seconds : explained.terms.seconds)
      json["terms"].push_back(seconds == 0 ? Json(0) : Json(brief(seconds)));
    if (plan.layout != report.plan.layout)
      json["why"] = compare(report, explained);
    if (report.budget.tokens)
      json["training"] = describeTraining(report, plan);
    if (detailBytes + pool.bytes() < kDetailBytes || role == "against" ||
        role == "size") {
      json["details"] = {
          {"limits", describeLimits(report, explained)},
          {"blocks", blocksData(replay, model.parameterNames, pool)},
          {"timeline", timelineData(replay, pool)},
          {"memory", memoryData(replay)}};
      detailBytes += toPageText(json["details"]).size();
    }
    return plans.emplace_back(std::move(json));
  }

  std::string finish() &&;

  Json data;

private:
  const ModelParts &model;
  Pool pool;
  std::vector<Json> plans;
  std::map<std::string, size_t> indices;
  size_t detailBytes = 0;
};

std::string PageWriter::finish() && {
  data["plans"] = std::move(plans);
  std::string page =
#include "page.html.inc"
      ;
  auto fill = [&](std::string_view mark, const std::string &text) {
    page.replace(page.find(mark), mark.size(), text);
  };
  fill("/*STYLE*/",
#include "page.css.inc"
  );
  fill("/*SCRIPT*/",
#include "blocks.js.inc"
#include "elements.js.inc"
#include "format.js.inc"
#include "layouts.js.inc"
#include "main.js.inc"
#include "memory.js.inc"
#include "mesh.js.inc"
#include "sizes.js.inc"
#include "summary.js.inc"
#include "timeline.js.inc"
  );
  // Last, so that no name from the model is taken for a mark.
  fill("/*DATA*/",
       "{\"report\":" + toPageText(data) + ",\"pool\":" + pool.text() + "}");
  return page;
}

std::string describe(const Survey &survey) {
  auto count = std::ssize(survey.fastest);
  std::string pins = survey.hasPins ? " under your pins" : "";
  if (count == 0)
    return survey.isComplete ? "No layout fits" + pins + "."
                             : "No layout that fits was found in time.";
  std::string text = "Each dot is the fastest layout that fits" + pins +
                     " for one mesh and micro-batch size. ";
  if (!survey.isComplete)
    text += "These are the " + formatCount(count) +
            " that were priced before time ran out; --time-limit allows more.";
  else if (survey.isWhole)
    text += "These " + formatCount(count) + " are all that there are.";
  else
    text += "These are the " + formatCount(count) +
            " fastest, and the search's bounds put all others in the shaded "
            "part; --top shows more.";
  return text +
         " The line joins those that no other beats in both time and memory, "
         "among them some that save memory by ZeRO or recomputation.";
}

std::string describeRoom(const Plan &best, const Plan &roomier) {
  double gain = best.stepSeconds - roomier.stepSeconds;
  if (gain < 1e-3 * best.stepSeconds)
    return "Memory does not hold it back: with twice as much, no layout would "
           "be faster.";
  return "Memory holds it back: with twice as much, a step would take " +
         formatPercent(gain, best.stepSeconds) + " less time.";
}

} // namespace

std::string toPage(const PlanReport &report, const Survey &survey,
                   const ModelParts &model) {
  PageWriter page(report, model);
  Json &first = page.add(report, report.plan,
                         !survey.wasSearched ? "estimate"
                         : report.plan.fits  ? "best"
                                             : "closest");
  if (survey.withTwiceTheMemory)
    first["details"]["limits"].push_back(
        describeRoom(report.plan, *survey.withTwiceTheMemory));
  if (!report.isComplete)
    first["details"]["limits"].push_back(
        "This is the best that was found before the time limit.");
  if (report.against)
    page.add(report, report.against->plan, "against");
  for (const ExplainedPlan &other : report.alternatives)
    page.add(report, other.plan, "runner-up");
  constexpr size_t kRivalsOfEstimate = 3;
  for (size_t i = 0; !survey.wasSearched &&
                     i < std::min(survey.fastest.size(), kRivalsOfEstimate);
       ++i)
    page.add(report, survey.fastest[i], "rival");
  for (const Plan &plan : survey.front)
    page.add(report, plan, "other")["front"] = true;
  for (const Plan &plan : survey.fastest)
    page.add(report, plan, "other");

  page.data["survey"] = {{"text", describe(survey)}};
  if (!survey.fastest.empty() && survey.isComplete && !survey.isWhole)
    page.data["survey"]["horizon"] = survey.fastest.back().stepSeconds;
  for (const auto &[change, plan] : report.remedies)
    page.data["remedies"].push_back({{"change", change},
                                     {"pins", withoutStages(plan.layout)},
                                     {"seconds", plan.stepSeconds},
                                     {"bytes", plan.peakBytes()}});
  return std::move(page).finish();
}

std::string toPage(const Sweep &sweep, const ModelParts &model) {
  const PlanReport &first = sweep.sizes.front();
  PageWriter page(first, model);
  for (const PlanReport &size : sweep.sizes) {
    Json &json = page.add(size, size.plan, "size");
    Training training = size.trainingOf(size.plan);
    if (size.plan.fits)
      json.update({{"efficiency", sweep.efficiencyOf(size)},
                   {"hours", training.deviceHours},
                   {"duration", formatDuration(training.seconds)}});
    if (size.plan.fits && training.cost)
      json["cost"] = *training.cost;
  }
  page.data["sweep"] = {{"verdict", sweep.verdict()},
                        {"steps", first.trainingOf(first.plan).steps},
                        {"refusals", sweep.refusals}};
  return std::move(page).finish();
}

} // namespace kerf::report
