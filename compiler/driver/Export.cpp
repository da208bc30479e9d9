#include "compiler/driver/Export.h"

#include "compiler/driver/Console.h"
#include "compiler/driver/PlanFile.h"
#include "compiler/export/Syntax.h"
#include "compiler/export/Targets.h"
#include "compiler/report/PlanReport.h"
#include "passes/planner/cost/FrameworkRules.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <numeric>

namespace kerf::driver {

using exporter::SavedPlan;

static constexpr int64_t kMostSize = int64_t{1} << 40;

static planner::Traits readTraits(JsonObject fields, const Workload &workload) {
  planner::Traits traits;
  traits.batch = workload.batch;
  traits.sequence = workload.sequence;
  for (JsonObject &heads : fields.objects("heads"))
    traits.heads.push_back({heads.integer("queries", 1, kMostSize),
                            heads.integer("keys", 1, kMostSize)});
  traits.widths = fields.integers("widths");
  traits.tableRows = fields.integer("table_rows", 0, kMostSize);
  traits.experts = fields.integer("experts", 0, kMostSize);
  traits.hasTiedParameter = fields.flag("tied");
  return traits;
}

/// The search makes only sound layouts, but a person may have edited this one.
static void checkLayout(const std::string &path, const SavedPlan &plan,
                        int64_t layers) {
  const planner::Layout &layout = plan.layout;
  auto require = [&](bool holds, const std::string &what) {
    if (!holds)
      throw InputError(
          path + ": in \"layout\", " + what +
          "; write a layout of your own with kerf estimate --layout L -o FILE");
  };
  double devices = 1;
  for (planner::Axis axis : layout.order)
    devices *= static_cast<double>(layout.sizeOf(axis));
  require(devices == static_cast<double>(plan.cluster.devices - layout.idle),
          "the axes do not make up the cluster's " +
              counted(plan.cluster.devices, "device"));
  require(plan.workload.batch % (layout.dp * layout.micro) == 0,
          "dp times micro does not divide the batch");
  require(layout.dp % layout.replicas == 0, "replicas does not divide dp");
  require(std::gcd(layout.dp, std::max<int64_t>(plan.traits.experts, 1)) %
                  layout.ep ==
              0,
          "ep does not divide dp and the experts");
  require(std::ssize(layout.stages) == layout.parts() &&
              (layout.pp > 1 || layout.chunks == 1) &&
              std::reduce(layout.stages.begin(), layout.stages.end()) == layers,
          "stages does not share out the model's " + counted(layers, "layer"));
}

static SavedPlan readSavedPlan(const std::string &path) {
  JsonObject fields = JsonObject::readFile(path);
  fields.expectFormat(report::kPlanFormat, report::kPlanVersion);
  JsonObject model = fields.object("model");
  SavedPlan plan;
  plan.modelName = model.text("name");
  plan.workload = readWorkload(fields.object("request"));
  plan.cluster = planner::clusterFromJson(fields.object("cluster").json(),
                                          path + ": cluster");
  plan.layout = layoutOf(readLayout(fields.object("layout")));
  plan.traits = readTraits(model.object("traits"), plan.workload);
  checkLayout(path, plan, model.integer("layers", 0, kMostSize));
  JsonObject weights = fields.object("parameters");
  for (const auto &[name, json] : weights.json().items()) {
    JsonObject weight(json, std::format("{}: parameter {}", path, name));
    plan.weights.push_back(
        {name, weight.integers("shape"), weight.integers("local_shape")});
  }
  plan.fits = fields.flag("fits");
  return plan;
}

/// The fewest flags that give the plan's cluster, or else the plan, which has
/// it.
static Words clusterFlagsOf(const std::string &path,
                            const planner::Cluster &cluster) {
  try {
    planner::Cluster named = planner::readCluster(cluster.name);
    std::optional<std::string> network, memory;
    Words words = {"--cluster", cluster.name};
    if (toJson(named)["network"] != toJson(cluster)["network"]) {
      // A plan has what a card achieves, and the flag what it is sold as.
      double ofEachGigabyte =
          planner::readCluster(cluster.name, "1GB/s").network.bytesPerSecond;
      network =
          std::format("{}x{:g}Gb/s", cluster.networkCards,
                      8 * cluster.network.bytesPerSecond / ofEachGigabyte);
      words.insert(words.end(), {"--network", *network});
    }
    if (named.device.memoryBytes != cluster.device.memoryBytes) {
      memory = std::to_string(cluster.device.memoryBytes);
      words.insert(words.end(), {"--memory", *memory});
    }
    bool isSame = toJson(planner::readCluster(cluster.name, network, memory)) ==
                  toJson(cluster);
    return isSame ? words : Words{"--cluster", path};
  } catch (const InputError &) {
    return {"--cluster", path};
  }
}

/// The command that plans the same work for `framework`.
static std::string planAgain(const std::string &path, const SavedPlan &plan,
                             const std::string &framework) {
  const Workload &workload = plan.workload;
  const Workload usual{.dtype = plan.cluster.device.isGpu() ? "bf16" : "f32"};
  Words words = {"kerf", "plan", plan.modelName};
  auto add = [&](bool isNeeded, const Words &more) {
    if (isNeeded)
      words.insert(words.end(), more.begin(), more.end());
  };
  add(true, clusterFlagsOf(path, plan.cluster));
  add(true, {"--batch", std::to_string(workload.batch)});
  add(workload.sequence > 0, {"--seq", std::to_string(workload.sequence)});
  add(workload.mode != usual.mode, {"--mode", workload.mode});
  add(workload.dtype != usual.dtype, {"--dtype", workload.dtype});
  add(workload.optimizer != usual.optimizer,
      {"--optimizer", workload.optimizer});
  add(workload.dropout != usual.dropout, {"--dropout", workload.dropout});
  add(workload.padded, {"--padded"});
  add(workload.capacity > 0,
      {"--capacity", std::format("{}", workload.capacity)});
  add(true, {"--framework", framework, "-o", framework + "-plan.json"});
  std::ranges::transform(words, words.begin(), exporter::quoteForShell);
  return joinWords(words, " ");
}

int exportCommand(const Flags &flags) {
  const std::string path = flags.plan.value_or(""), &target = flags.target;
  SavedPlan plan = readSavedPlan(path);
  if (auto why = whyNeverRuns(target, plan))
    throw InputError(path + ": " + *why + "; try --to dtensor");
  // A plan that was made for the target brings its settings, as in overlap=off.
  const std::string &planned = plan.workload.framework;
  planner::Framework framework = planner::readFramework(
      planned.starts_with(target + ",") ? planned : target);
  if (auto why = whyCannotRun(framework, plan.traits, plan.layout))
    throw InputError(path + ": " + *why +
                     "; find the best layout that it can run with: " +
                     planAgain(path, plan, target));

  Json result = exportPlan(target, plan, framework);
  if (flags.json) {
    print(toText(result));
    return 0;
  }
  print(result["text"]);
  for (const Json &note : result["notes"])
    printNote(note);
  return 0;
}

} // namespace kerf::driver
