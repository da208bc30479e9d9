// `kerf verify`: one step of the cut model against one step of the whole model.

#include "compiler/driver/Commands.h"

#include "compiler/driver/Console.h"
#include "compiler/driver/Difference.h"
#include "compiler/driver/Planning.h"
#include "compiler/driver/Samples.h"
#include "compiler/driver/ScratchFolder.h"
#include "compiler/report/TextTable.h"
#include "passes/planner/input/Host.h"
#include "passes/planner/input/JsonObject.h"
#include "passes/planner/search/Search.h"
#include "runtime/Launcher.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <sstream>

namespace kerf::driver {
namespace {

using planner::Plan;

constexpr int64_t kMostCpuRanks = 64;

struct Tolerance {
  double relativeError;
  /// See `compareTensors`.
  double floorShare;
};
// Both runs do the same arithmetic, and differ in the order of their sums and
// in where they round. On the published GPT-2, rounding alone moves an f32
// gradient by 2e-4 from its value in f64. A sum that is missed or made twice
// moves it by about 1.
constexpr Tolerance kF32Tolerance = {1e-3, 1e-3}, kBf16Tolerance = {5e-2, 1e-2};

/// Where and how the two models run.
struct Venue {
  Workload workload;
  /// Empty for CPU ranks.
  std::string architecture;
  Processor processor = {};
};

struct Verdict {
  /// Worst first.
  std::vector<Difference> differences;
  std::optional<double> cutLoss, wholeLoss;
  double tolerance = 0;

  bool isEqual() const {
    return differences.front().relativeError <= tolerance;
  }
};

} // namespace

static int64_t ranksOf(const Plan &plan) { return plan.layout.devices(); }

static Plan planWhole(const planner::Program &program,
                      planner::Cluster cluster) {
  cluster.devices = 1;
  planner::Pins pins;
  pins.dp = pins.tp = pins.pp = 1;
  pins.micro = program.batch;
  return estimate(program, cluster, pins);
}

static Venue chooseVenue(const report::PlanReport &report, const Plan &whole) {
  const planner::Device &device = report.cluster.device;
  Venue venue{report.workload, device.architecture};
  if (!device.isGpu())
    return venue;
  int64_t capability = parseInteger(device.architecture.substr(3)).value_or(0);
  int64_t bytes = std::max(report.plan.peakBytes(), whole.peakBytes());
  std::vector<HostGpu> gpus = hostGpus();
  if (std::ssize(gpus) >= ranksOf(report.plan) &&
      std::ranges::all_of(gpus, [&](const HostGpu &gpu) {
        return gpu.capability >= capability && gpu.memoryBytes >= bytes;
      }))
    return venue;
  venue.architecture.clear();
  venue.workload.dtype = "f32";
  return venue;
}

static void checkHost(const Plan &cut, const Plan &whole, bool widensToF32) {
  std::string advice = "; verify a model with fewer layers, or a smaller "
                       "batch, sequence or cluster";
  if (ranksOf(cut) > kMostCpuRanks)
    throw InputError("verify would start " + std::to_string(ranksOf(cut)) +
                     " CPU ranks, and starts at most " +
                     std::to_string(kMostCpuRanks) +
                     "; verify a layout with fewer replicas or stages");
  for (const Plan *plan : {&cut, &whole}) {
    int64_t bytes = 0;
    for (const planner::StageCost &stage : plan->stages) {
      const planner::Memory &memory = stage.memory;
      bytes +=
          (memory.totalBytes() - memory.reservedBytes +
           (widensToF32 ? memory.weightBytes + memory.activationBytes : 0)) *
          plan->layout.devicesPerStage();
    }
    if (bytes > hostMemoryBytes())
      throw InputError("verify would need " + formatBytes(bytes) +
                       " on this machine, which has " +
                       formatBytes(hostMemoryBytes()) + advice);
  }
}

static format::Manifest compileTo(const std::string &path,
                                  const import::Model &model,
                                  const Venue &venue, const Plan &plan) {
  Compilation compilation(model, venue.workload);
  compilation.lower(plan);
  format::Executable executable =
      compilation.emit(venue.architecture, venue.processor);
  writeExecutable(executable, path);
  return std::move(executable.manifest);
}

/// Not a number if the run printed one that JSON cannot hold.
static std::optional<double> readLoss(const std::string &log) {
  Json step =
      Json::parse(readTextFile(log), nullptr, /*allow_exceptions=*/false);
  if (step.is_object() && !step.contains("loss"))
    return std::nullopt;
  return step.is_object() && step["loss"].is_number()
             ? step["loss"].get<double>()
             : NAN;
}

/// A run that `wasStopped` for numbers that are not finite has printed no loss.
static Verdict judge(const ScratchFolder &scratch, const Workload &workload,
                     bool hasTensors, bool wasStopped) {
  Tolerance tolerance =
      workload.dtype == "f32" ? kF32Tolerance : kBf16Tolerance;
  Verdict verdict{{}, {}, {}, tolerance.relativeError};
  if (!wasStopped) {
    verdict.cutLoss = readLoss(scratch.file("cut.json"));
    verdict.wholeLoss = readLoss(scratch.file("whole.json"));
  }
  // Outputs have no common scale, as gradients have.
  if (hasTensors)
    verdict.differences = compareTensors(
        format::readSafetensors(scratch.file("cut.safetensors")).tensors,
        format::readSafetensors(scratch.file("whole.safetensors")).tensors,
        workload.trains() ? tolerance.floorShare : 0);
  if (verdict.cutLoss || verdict.wholeLoss)
    verdict.differences.push_back(
        {"loss", relativeError(verdict.cutLoss.value_or(NAN),
                               verdict.wholeLoss.value_or(NAN))});
  if (wasStopped)
    verdict.differences.push_back({"loss or norm", INFINITY});
  if (verdict.differences.empty())
    throw InputError("the model has no loss and no output to compare");
  std::ranges::stable_sort(verdict.differences, std::greater(),
                           &Difference::relativeError);
  return verdict;
}

static std::string show(double value, int digits = 2) {
  std::ostringstream text;
  text.precision(digits);
  text << value;
  return text.str();
}

static Json toJson(const Verdict &verdict, const Plan &plan,
                   const Venue &venue) {
  Json json = {
      {"equal", verdict.isEqual()},
      {"max_relative_error", verdict.differences.front().relativeError},
      {"worst", verdict.differences.front().name},
      {"tolerance", verdict.tolerance},
      {"layout", toJson(plan.layout)},
      {"ranks", ranksOf(plan)},
      {"target", venue.architecture.empty() ? "cpu" : "cuda"},
      {"dtype", venue.workload.dtype}};
  if (verdict.cutLoss && verdict.wholeLoss)
    json["loss"] = {{"cut", *verdict.cutLoss}, {"whole", *verdict.wholeLoss}};
  for (const Difference &difference : verdict.differences)
    json["relative_errors"][difference.name] = difference.relativeError;
  return json;
}

static std::string toTable(const Verdict &verdict, const Plan &plan,
                           const Venue &venue) {
  std::vector<Words> rows = {
      {"Layout", toString(plan.layout)},
      {"Ran on",
       counted(ranksOf(plan), venue.architecture.empty() ? "CPU rank" : "GPU") +
           " in " + venue.workload.dtype}};
  if (verdict.cutLoss && verdict.wholeLoss)
    rows.push_back({"Loss", show(*verdict.cutLoss, 8) + " cut, " +
                                show(*verdict.wholeLoss, 8) + " whole"});
  int64_t tensors = std::ssize(verdict.differences) -
                    (verdict.wholeLoss || venue.workload.trains() ? 1 : 0);
  rows.push_back(
      {"Compared",
       counted(tensors, venue.workload.trains() ? "gradient" : "output")});
  rows.push_back(
      {"Result", std::string(verdict.isEqual() ? "equal" : "different") +
                     ", at a relative tolerance of " +
                     show(verdict.tolerance)});

  std::vector<Words> worst;
  for (const Difference &difference : verdict.differences)
    if (worst.size() < (difference.relativeError > verdict.tolerance ? 20 : 3))
      worst.push_back({difference.name, show(difference.relativeError)});
  return report::formatTable(rows, "<<", "") + "\nLargest relative errors\n" +
         report::formatTable(worst, "<>");
}

int verifyCommand(const Flags &flags) {
  Request request = readRequest(flags);
  requireKerf(request.workload.framework, "--framework");
  Processor processor = readProcessor(flags, request.cluster);
  Compilation planned(request.model, request.workload);
  report::PlanReport report = searchPlans(flags, request, planned, 1);
  requireFit(flags, report);
  const Plan &cut = report.plan;
  Plan whole = planWhole(planned.program(), request.cluster);
  Venue venue = chooseVenue(report, whole);
  venue.processor = processor;
  if (venue.architecture.empty())
    checkHost(cut, whole, venue.workload.dtype != request.workload.dtype);
  // A size that the user left to the model is still left to it.
  venue.workload.batch = request.workload.batch;
  venue.workload.sequence = request.workload.sequence;

  ScratchFolder scratch;
  format::Manifest manifest =
      compileTo(scratch.file("cut.kerf"), request.model, venue, cut);
  compileTo(scratch.file("whole.kerf"), request.model, venue, whole);

  runtime::RunOptions run;
  run.json = true;
  run.seed = flags.seed;
  run.weights = flags.weights.empty() ? scratch.file("weights.safetensors")
                                      : flags.weights;
  run.inputs =
      flags.inputs.empty() ? scratch.file("inputs.safetensors") : flags.inputs;
  if (flags.weights.empty())
    drawWeights(manifest, flags.seed, run.weights);
  if (flags.inputs.empty())
    drawInputs(manifest, flags.seed, run.inputs);
  bool hasTensors = venue.workload.trains() || !manifest.outputs.empty();
  bool wasStopped = false;
  for (std::string side : {"whole", "cut"}) {
    run.executable = scratch.file(side + ".kerf");
    if (hasTensors)
      (venue.workload.trains() ? run.gradients : run.outputs) =
          scratch.file(side + ".safetensors");
    int status = runtime::launch(run, {{}, scratch.file(side + ".json")});
    // A step that is not finite fails its run, but leaves its gradients.
    if (status != 0 && !std::filesystem::exists(run.gradients))
      return status;
    wasStopped |= status != 0;
  }

  Verdict verdict = judge(scratch, venue.workload, hasTensors, wasStopped);
  printNotes(flags, request, planned.asksForDropout());
  if (venue.architecture != request.cluster.device.architecture)
    printNote("this machine lacks the GPUs of " + request.cluster.name +
              ", so the same plan ran on CPU ranks in f32");
  print(flags.json ? toText(toJson(verdict, cut, venue))
                   : toTable(verdict, cut, venue));
  if (verdict.isEqual())
    return 0;
  const Difference &worst = verdict.differences.front();
  if (!std::isfinite(worst.relativeError))
    throw Failure(worst.name + " is not finite in one of the runs, or in both");
  throw Failure("the cut model differs from the whole model: " + worst.name +
                " has a relative error of " + show(worst.relativeError) +
                (venue.workload.dtype == "f32"
                     ? ""
                     : "; bf16's rounding can do that to a ReLU or a maximum, "
                       "and --dtype f32 checks the cut alone"));
}

} // namespace kerf::driver
