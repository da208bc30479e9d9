// A preset is a cluster file without a number of devices, and a cluster file
// may start from a preset. So every way to name a cluster ends in one JSON
// object and one reader.

#include "passes/planner/cost/Cluster.h"

#include "passes/planner/input/Host.h"
#include "passes/planner/input/Presets.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <filesystem>

namespace kerf::planner {

static constexpr int64_t kClusterVersion = 1;

static const Presets &presets() {
  static const Presets kPresets(
#include "Presets.json.inc"
  );
  return kPresets;
}

static Json presetCluster(const std::string &preset, int64_t devices,
                          const std::string &name) {
  return {{"format", "kerf-cluster"},
          {"version", kClusterVersion},
          {"name", name},
          {"preset", preset},
          {"devices", devices}};
}

/// The most ordinary preset, as a first guess.
static Json unknownGpus(const HostGpu &gpu, int64_t count) {
  Json json = presetCluster("l40s", count, "local");
  json["devices_per_node"] = count;
  json["device"] = {{"name", gpu.name},
                    {"architecture", "sm_" + std::to_string(gpu.capability)},
                    {"memory", gpu.memoryBytes},
                    {"peak_rate", kLeastMagnitude},
                    {"processors", 0}};
  return json;
}

static Json localCluster(bool mayGuess) {
  std::vector<HostGpu> gpus = hostGpus();
  if (gpus.empty()) {
    Json json = presetCluster("cpu", hostCores(), "local");
    json["device"]["memory"] = hostMemoryBytes() / hostCores();
    return json;
  }
  const HostGpu &gpu = gpus.front();
  if (std::ranges::count(gpus, gpu.name, &HostGpu::name) != std::ssize(gpus))
    throw InputError(
        "--cluster local: this machine's GPUs differ; choose those of one "
        "kind with CUDA_VISIBLE_DEVICES");
  for (const auto &[key, preset] : presets().json().items()) {
    Words parts = preset.value("driver_name", Words());
    if (parts.empty() ||
        !std::ranges::all_of(parts, [&](const std::string &part) {
          return gpu.name.find(part) != std::string::npos;
        }))
      continue;
    Json json = presetCluster(key, std::ssize(gpus), "local");
    json["devices_per_node"] = gpus.size();
    // The driver's total includes what it keeps for itself; the preset's does
    // not.
    int64_t usable = clusterFromJson(json, key).device.memoryBytes;
    if (gpu.memoryBytes > 0 && gpu.memoryBytes < usable)
      json["device"]["memory"] = gpu.memoryBytes;
    return json;
  }
  if (mayGuess)
    return unknownGpus(gpu, std::ssize(gpus));
  throw InputError(
      "--cluster local: there is no preset for the " + gpu.name +
      "; write a cluster file with kerf calibrate, or use cpu:COUNT");
}

static Json describeCluster(const std::string &spec) {
  if (spec == "local")
    return localCluster(/*mayGuess=*/false);
  Words parts = split(spec, ':');
  std::optional<std::string> preset = presets().find(parts[0]);
  std::error_code error;
  if (!preset &&
      (std::filesystem::exists(spec, error) || spec.ends_with(".json") ||
       spec.find('/') != std::string::npos)) {
    JsonObject file = JsonObject::readFile(spec, kMostSettingsMib);
    // A plan holds the cluster that it was made for.
    bool isPlan = file.json().value("format", Json()) == "kerf-plan";
    return (isPlan ? file.object("cluster") : file).json();
  }
  if (!preset)
    throw InputError(
        "--cluster " + spec +
        " is not PRESET:COUNT, local or a JSON file; for the preset, " +
        suggest(parts[0], presets().names()));
  std::optional<int64_t> count =
      parts.size() == 2 ? parseInteger(parts[1]) : std::nullopt;
  if (!count || *count < 1 || *count > kMostDevices)
    throw InputError(
        "--cluster " + spec + " needs a number of devices from 1 to " +
        std::to_string(kMostDevices) + ", as in " + *preset + ":8");
  return presetCluster(*preset, *count, *preset + ":" + std::to_string(*count));
}

static Pod readPod(JsonObject fields) {
  Pod pod;
  pod.hopSeconds = fields.latency("hop_time");
  fields.has("nodes");
  fields.has("oversubscription");
  fields.refuseUnreadKeys();
  pod.nodes = fields.integer("nodes", 1, kMostDevices);
  pod.oversubscription = fields.number("oversubscription", 1, 1000);
  return pod;
}

Cluster clusterFromJson(const Json &json, const std::string &source) {
  // First, as a newer file may name a newer preset.
  JsonObject file(json, source);
  file.expectFormat("kerf-cluster", kClusterVersion);
  JsonObject fields = presets().expand(file);
  Cluster cluster;
  cluster.name = fields.text("name", source);
  // A misspelt key explains a missing one, so it is reported first.
  for (const char *key :
       {"devices", "devices_per_node", "device", "node_link", "network", "pod"})
    fields.has(key);
  fields.refuseUnreadKeys();

  cluster.devices = fields.integer("devices", 1, kMostDevices);
  cluster.devicesPerNode =
      fields.integer("devices_per_node", 1, kMostDevices, cluster.devices);
  cluster.device = readDevice(fields.object("device"));
  cluster.nodeLink = readNodeLink(fields.object("node_link"));
  cluster.network = static_cast<const Link &>(cluster.nodeLink);
  if (fields.has("network") || cluster.devices > cluster.devicesPerNode) {
    JsonObject network = fields.object("network");
    cluster.networkCards = network.integer("cards", 1, 1024, 1);
    cluster.network = readLink(network);
  }
  if (fields.has("pod"))
    cluster.pod = readPod(fields.object("pod"));
  return cluster;
}

/// `8x200Gb/s`, or `100Gb/s` for one card.
static Json parseNetwork(const std::string &flag) {
  std::string text = flag;
  for (std::string_view times : {"×", "X", "*"})
    if (size_t at = text.find(times); at != std::string::npos)
      text.replace(at, times.size(), "x");
  Words parts = split(text, 'x');
  std::optional<int64_t> cards = parts.size() == 2 ? parseInteger(parts[0]) : 1;
  double rate = parseQuantity(parts.back(), Unit::BytesPerSecond).value_or(0);
  if (parts.size() > 2 || !cards || *cards < 1 || *cards > 1024 ||
      rate < kLeastMagnitude)
    throw InputError("--network " + flag +
                     " needs a node's cards, as in 8x200Gb/s, with " +
                     describe(Unit::BytesPerSecond));
  return {{"network", {{"cards", *cards}, {"bandwidth", rate}}}};
}

Cluster readCluster(const std::string &spec,
                    const std::optional<std::string> &network,
                    const std::optional<std::string> &memory) {
  Json json = describeCluster(spec);
  if (network)
    json.merge_patch(parseNetwork(*network));
  Cluster cluster = clusterFromJson(json, spec);
  if (memory) {
    double bytes = parseQuantity(*memory, Unit::Bytes).value_or(0);
    if (bytes < kLeastMagnitude)
      throw InputError("--memory " + *memory + " needs " +
                       describe(Unit::Bytes) + ", and at least 10 kB");
    cluster.device.memoryBytes =
        std::min<int64_t>(cluster.device.memoryBytes, std::llround(bytes));
  }
  return cluster;
}

Cluster guessLocalCluster() {
  return clusterFromJson(localCluster(/*mayGuess=*/true), "local");
}

Json toJson(const Cluster &cluster) {
  Json json = {{"format", "kerf-cluster"},
               {"version", kClusterVersion},
               {"name", cluster.name},
               {"devices", cluster.devices},
               {"devices_per_node", cluster.devicesPerNode}};
  json["device"] = toJson(cluster.device);
  json["node_link"] = toJson(cluster.nodeLink);
  json["network"] = toJson(cluster.network);
  json["network"]["cards"] = cluster.networkCards;
  if (cluster.pod)
    json["pod"] = {{"nodes", cluster.pod->nodes},
                   {"oversubscription", cluster.pod->oversubscription},
                   {"hop_time", cluster.pod->hopSeconds}};
  return json;
}

} // namespace kerf::planner
