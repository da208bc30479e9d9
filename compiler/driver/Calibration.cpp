#include "compiler/driver/Calibration.h"

#include "compiler/calibrate/Calibrate.h"
#include "compiler/driver/Console.h"
#include "compiler/driver/ScratchFolder.h"
#include "compiler/report/TextTable.h"
#include "passes/planner/input/Host.h"
#include "passes/planner/input/JsonObject.h"
#include "runtime/Launcher.h"
#include "runtime/format/Error.h"
#include "runtime/format/PendingFile.h"
#include "runtime/measure/Measure.h"

#include <nlohmann/json.hpp>

namespace kerf::driver {

using calibrate::Match;
using calibrate::Timings;
using planner::Cluster;
using std::to_string;

static constexpr double kPoorMatch = 0.25;

static void checkOutput(const Flags &flags) {
  for (const std::optional<std::string> &input : {flags.timings, flags.cluster})
    if (std::error_code error;
        input && std::filesystem::equivalent(flags.output, *input, error))
      throw InputError("-o " + flags.output +
                       " would overwrite an input; choose another name");
  format::PendingFile probe(flags.output);
}

static double readSeconds(const Flags &flags) {
  if (!flags.timeLimit)
    return runtime::kDefaultMeasureSeconds;
  double seconds = parseQuantity(*flags.timeLimit, Unit::Seconds).value_or(-1);
  if (seconds < 0 || seconds > runtime::kMostMeasureSeconds)
    throw InputError("--time-limit " + *flags.timeLimit +
                     " needs a time such as 10s, of at most an hour");
  return seconds;
}

/// It has what cannot be timed, such as the device's name and its memory.
static Cluster startingCluster(const Flags &flags) {
  if (flags.cluster)
    return planner::readCluster(*flags.cluster, flags.network);
  return planner::guessLocalCluster();
}

static Cluster startingCluster(const Flags &flags, const Timings &timings) {
  Cluster cluster = flags.cluster || timings.isGpu
                        ? startingCluster(flags)
                        : planner::readCluster("cpu:1");
  if (cluster.device.isGpu() != timings.isGpu)
    throw InputError(flags.timings.value_or("") + ": times " +
                     (timings.isGpu ? "GPUs" : "CPUs") + ", which " +
                     flags.cluster.value_or("this machine") +
                     " does not have; say what they are, as in --cluster " +
                     (timings.isGpu ? "h100:1" : "cpu:1"));
  return cluster;
}

static int measureHere(const Flags &flags, const Cluster &cluster,
                       const std::string &path) {
  int64_t ranks =
      flags.ranks.value_or(std::min(cluster.devices, cluster.devicesPerNode));
  if (ranks > runtime::kMaxLocalRanks)
    throw InputError(cluster.name + " would need " + to_string(ranks) +
                     " ranks on this host; give --ranks, up to " +
                     to_string(runtime::kMaxLocalRanks));
  bool isGpu = cluster.device.isGpu();
  if (int64_t gpus = isGpu ? std::ssize(hostGpus()) : ranks; gpus < ranks)
    throw InputError(
        "timing " + cluster.name + " needs " + counted(ranks, "GPU") +
        ", but this host has " + to_string(gpus) + "; give " +
        (gpus > 0 ? "fewer --ranks" : "--timings from one that has them"));
  return runtime::launch(
      isGpu ? format::Target::Cuda : format::Target::Cpu, ranks,
      {isGpu ? "--measure=cuda" : "--measure=cpu", "--output=" + path,
       "--seconds=" + to_string(readSeconds(flags)),
       "--threads=" + to_string(flags.threads)});
}

/// Further digits would be noise.
static void roundReals(Json &json) {
  if (json.is_number_float()) {
    std::array<char, 32> text = {};
    std::snprintf(text.data(), text.size(), "%.3e", json.get<double>());
    json = Json::parse(text.data());
  } else if (json.is_object()) {
    for (Json &member : json)
      roundReals(member);
  }
}

static Json toJson(const Cluster &cluster, const std::vector<Match> &matches) {
  Json json = toJson(cluster);
  roundReals(json);
  // Nothing is known of the network around one host's CPUs.
  if (!cluster.device.isGpu() && cluster.devices == cluster.devicesPerNode)
    json.erase("network");
  for (const Match &match : matches)
    json["sources"][match.part] = "Fitted by kerf calibrate to " +
                                  counted(match.timings, "timing") +
                                  ", with a median error of " +
                                  report::formatPercent(match.medianError, 1);
  return json;
}

static std::string describeFit(const Cluster &cluster,
                               const std::string &part) {
  auto giga = [](double value) { return formatNumber(value / 1e9); };
  const planner::Device &device = cluster.device;
  if (part == "device")
    return giga(device.f32FlopsPerSecond) + " GFLOP/s in f32 and " +
           giga(device.bf16FlopsPerSecond) + " in bf16, " +
           giga(device.memoryBytesPerSecond) + " GB/s, launch " +
           formatSeconds(device.launchSeconds);
  if (part == "attention")
    return "up to " + report::formatPercent(device.attentionEfficiency, 1) +
           " of that rate";
  const planner::Link &link =
      part == "network" ? cluster.network
                        : static_cast<const planner::Link &>(cluster.nodeLink);
  return giga(link.bytesPerSecond) + " GB/s, start " +
         formatSeconds(link.simple().startSeconds) + ", hop " +
         formatSeconds(link.simple().hopSeconds);
}

static std::string toTable(const Cluster &cluster,
                           const std::vector<Match> &matches) {
  std::vector<Words> rows = {{"", "found", "timings", "median error"}};
  for (const Match &match : matches)
    rows.push_back({match.part, describeFit(cluster, match.part),
                    to_string(match.timings),
                    report::formatPercent(match.medianError, 1)});
  return cluster.name + ": " + to_string(cluster.devices) + " x " +
         cluster.device.name + " in " +
         counted(cluster.devices / cluster.devicesPerNode, "node") + "\n" +
         report::formatTable(rows, "<<>>");
}

int calibrateCommand(const Flags &flags) {
  checkOutput(flags);
  Cluster cluster;
  Timings timings;
  if (flags.timings) {
    timings = calibrate::readTimings(*flags.timings);
    cluster = startingCluster(flags, timings);
  } else {
    cluster = startingCluster(flags);
    ScratchFolder scratch;
    if (int status = measureHere(flags, cluster, scratch.file("timings.json")))
      return status;
    timings = calibrate::readTimings(scratch.file("timings.json"));
    if (!timings.isGpu)
      cluster.device.memoryBytes = hostMemoryBytes() / timings.ranks;
  }

  cluster.name = std::filesystem::path(flags.output).filename();
  // A rank may have several cores.
  if (!timings.isGpu)
    cluster.device.name = "CPU rank";
  std::vector<Match> matches = calibrate::calibrate(cluster, timings);
  std::string text = toText(toJson(cluster, matches));
  writeTextFile(flags.output, text);
  for (const Match &match : matches)
    if (match.medianError > kPoorMatch)
      printNote("the timings of " + match.part +
                " fit poorly; if the machine was busy, calibrate again, or "
                "with a longer --time-limit");
  print(flags.json ? text : toTable(cluster, matches));
  return 0;
}

} // namespace kerf::driver
