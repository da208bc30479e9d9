#include "compiler/driver/PlanFile.h"

#include "compiler/report/PlanReport.h"
#include "passes/planner/input/JsonObject.h"
#include "runtime/format/Error.h"
#include "runtime/format/Placement.h"

#include <nlohmann/json.hpp>

namespace kerf::driver {

Workload readWorkload(JsonObject fields) {
  Workload workload;
  workload.batch = fields.integer("batch", 1, kMostBatchOrSequence);
  workload.sequence = fields.integer("seq", 1, kMostBatchOrSequence, 0);
  workload.mode = fields.choice("mode", kModes);
  workload.dtype = fields.choice("dtype", kDtypes);
  workload.optimizer = fields.choice("optimizer", kOptimizers);
  workload.dropout = fields.choice("dropout", kDropouts);
  workload.padded = fields.flag("padded", false);
  workload.capacity = fields.number("capacity", 1, kMostCapacity, 0);
  workload.framework = fields.text("framework", "kerf");
  fields.refuseUnreadKeys();
  return workload;
}

planner::Pins readLayout(const JsonObject &fields) {
  try {
    return planner::pinsFromJson(fields.json());
  } catch (const InputError &error) {
    throw InputError(fields.source() + ": in \"layout\", " + error.what());
  }
}

template <typename Value>
static bool differs(const std::optional<Value> &given, const Value &planned) {
  return given && *given != planned;
}
template <typename Value>
static bool differs(const std::optional<Value> &given,
                    const std::optional<Value> &planned) {
  return given && given != planned;
}

static bool clusterDiffers(const Flags &flags,
                           const planner::Cluster &planned) {
  if (!flags.cluster)
    return false;
  planner::Cluster given =
      planner::readCluster(*flags.cluster, flags.network, flags.memory);
  given.name = planned.name;
  return toJson(given) != toJson(planned);
}

static void checkFlags(const Flags &flags, const PlanFile &file) {
  auto check = [&](bool contradicts, const std::string &flag,
                   const std::string &planned) {
    if (contradicts)
      throw InputError(flag + " contradicts " + file.path +
                       ", which was made for " + planned +
                       "; leave the flag out, or plan again");
  };
  const Workload &workload = file.request.workload;
  check(differs(flags.batch, workload.batch), "--batch",
        "a batch of " + std::to_string(workload.batch));
  check(differs(flags.sequence, workload.sequence), "--seq",
        "sequences of " + std::to_string(workload.sequence));
  check(differs(flags.mode, workload.mode), "--mode", workload.mode + " mode");
  check(differs(flags.dtype, workload.dtype), "--dtype", workload.dtype);
  check(differs(flags.optimizer, workload.optimizer), "--optimizer",
        workload.optimizer);
  check(differs(flags.dropout, workload.dropout), "--dropout",
        "dropout " + workload.dropout);
  check(flags.padded && !workload.padded, "--padded", "inputs without padding");
  check(differs(flags.capacity, workload.capacity), "--capacity",
        workload.capacity > 0
            ? "a capacity of " + formatNumber(workload.capacity)
            : "the worst case");
  check(!includes(file.request.pins, readPins(flags)), "--layout",
        "another layout");
  check(clusterDiffers(flags, file.request.cluster), "--cluster",
        "other devices, links or memory (" + file.request.cluster.name + ")");
}

PlanFile readPlanFile(const std::string &path, const Flags &flags) {
  PlanFile file{path, {import::findModel(flags.model), {}, {}, {}}, {}};
  JsonObject fields = JsonObject::readFile(path);
  fields.expectFormat(report::kPlanFormat, report::kPlanVersion);
  file.request.pins = readLayout(fields.object("layout"));
  file.request.workload = readWorkload(fields.object("request"));
  requireKerf(file.request.workload.framework, path);
  file.request.cluster = planner::clusterFromJson(
      fields.object("cluster").json(), path + ": cluster");
  JsonObject weights = fields.object("parameters");
  for (const auto &[name, weight] : weights.json().items())
    file.shapes[name] =
        JsonObject(weight, path + ": parameter " + name).integers("shape");

  checkFlags(flags, file);
  completeWorkload(file.request.workload, file.request.model);
  return file;
}

void checkWeights(const PlanFile &file,
                  const std::vector<report::Weight> &weights) {
  auto refuse = [&](const std::string &difference) {
    throw InputError(file.path + " was made for another model than " +
                     file.request.model.name + ": " + difference +
                     "; plan again");
  };
  std::map<std::string, Shape> planned = file.shapes;
  for (const report::Weight &weight : weights) {
    auto found = planned.find(weight.name);
    if (found == planned.end())
      refuse("the plan has no " + weight.name);
    if (found->second != weight.shape)
      refuse(weight.name + " is " + format::toString(found->second) +
             " in the plan and " + format::toString(weight.shape) +
             " in the model");
    planned.erase(found);
  }
  if (!planned.empty())
    refuse("the model has no " + planned.begin()->first);
}

} // namespace kerf::driver
