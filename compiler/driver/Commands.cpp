#include "compiler/driver/Commands.h"

#include "compiler/driver/Console.h"
#include "compiler/driver/PlanFile.h"
#include "compiler/driver/Planning.h"
#include "passes/planner/input/JsonObject.h"
#include "runtime/format/Error.h"
#include "runtime/format/PendingFile.h"
#include "runtime/format/Placement.h"

#include <nlohmann/json.hpp>

namespace fs = std::filesystem;

namespace kerf::driver {

using report::PlanReport;

void checkOutputs(const Flags &flags, const Request &request) {
  std::map<fs::path, std::string> written;
  for (const auto &[flag, path] :
       {std::pair<std::string, std::string>{"-o", flags.output},
        {"--report", flags.report},
        {"--trace", flags.trace}}) {
    if (path.empty())
      continue;
    std::string given = joinWords({flag, path}, " ");
    for (const std::string &input :
         {request.model.source, flags.plan.value_or(""),
          flags.cluster.value_or("")})
      if (std::error_code error; fs::equivalent(path, input, error))
        throw InputError(given +
                         " would overwrite an input; choose another name");
    format::PendingFile probe(path);
    if (auto [other, isNew] =
            written.try_emplace(fs::weakly_canonical(fs::absolute(path)), flag);
        !isNew)
      throw InputError(given + " is the file of " + other->second +
                       " too; choose another name");
  }
}

void printReport(const Flags &flags, const PlanReport &report) {
  print(flags.json ? toText(toJson(report)) : toTable(report));
}

void requireFit(const Flags &flags, const PlanReport &report) {
  if (report.plan.fits)
    return;
  printReport(flags, report);
  throw Failure(describeMisfit(report));
}

static PlanReport replan(const Flags &flags, const PlanFile &file,
                         const Compilation &compilation) {
  checkWeights(file, weightsOf(compilation.parameters()));
  try {
    return searchPlans(flags, file.request, compilation, 1);
  } catch (const InputError &error) {
    throw InputError(file.path + ": " + error.what());
  }
}

static void writeIr(const Flags &flags, const Compilation &compilation) {
  std::string ir = compilation.printIr();
  if (!flags.output.empty())
    writeTextFile(flags.output, ir);
  if (flags.json)
    print(toText({{"phase", flags.stopAfter.value_or("")}, {"ir", ir}}));
  else if (flags.output.empty())
    print(ir);
}

static void writeExecutable(const Flags &flags, const PlanReport &report,
                            format::Executable executable) {
  const planner::Device &device = report.cluster.device;
  int64_t arenaBytes = 0;
  for (const format::Stage &stage : executable.manifest.stages)
    arenaBytes = std::max(arenaBytes, stage.arenaBytes);
  if (int64_t needed = arenaBytes + device.reservedBytes;
      needed > device.memoryBytes)
    throw Failure("the executable needs " + formatBytes(needed) +
                  " on a device, " + formatBytes(needed - device.memoryBytes) +
                  " over the limit, although " +
                  formatBytes(report.plan.peakBytes()) +
                  " was predicted; pin a layout that leaves more room");

  Json json = toJson(report);
  executable.plan = toText(json);
  format::writeExecutable(executable, flags.output);

  int64_t ranks = rankCount(executable.manifest);
  json["executable"] = {{"path", flags.output},
                        {"target", device.isGpu() ? "cuda" : "cpu"},
                        {"ranks", ranks},
                        {"kernels", executable.manifest.kernels.size()},
                        {"arena_bytes", arenaBytes}};
  print(flags.json ? toText(json)
                   : "Wrote " + flags.output + " for " +
                         counted(ranks, device.isGpu() ? "GPU" : "CPU rank") +
                         ": " + toString(report.plan.layout) + ", up to " +
                         formatBytes(arenaBytes) + " on a device\n");
}

int compileCommand(const Flags &flags) {
  requireKerf(readFrameworkName(flags), "--framework");
  auto last = static_cast<Phase>(
      std::ranges::find(kPhaseNames, flags.stopAfter.value_or("lower")) -
      kPhaseNames.begin());
  if (!flags.stopAfter && flags.output.empty())
    throw InputError(
        "-o is required: the executable to write, as in -o model.kerf");
  if (last >= Phase::Plan && !flags.plan && !flags.cluster)
    throw InputError(
        "give --plan plan.json, or --cluster and the other flags of kerf plan");

  // The phases before planning do not look at the cluster.
  Flags withCluster = flags;
  withCluster.cluster = flags.cluster.value_or("cpu:1");
  std::optional<PlanFile> file;
  if (flags.plan)
    file = readPlanFile(*flags.plan, flags);
  Request request = file ? file->request : readRequest(withCluster);
  Processor processor = readProcessor(flags, request.cluster);
  checkOutputs(flags, request);

  Compilation compilation(request.model, request.workload, last);
  if (last >= Phase::Plan) {
    PlanReport report =
        file ? replan(flags, *file, compilation)
             : searchPlans(flags, request, compilation, flags.top);
    requireFit(flags, report);
    compilation.lower(report.plan, last);
    if (!flags.stopAfter)
      writeExecutable(
          flags, report,
          compilation.emit(request.cluster.device.architecture, processor));
  }
  if (flags.stopAfter)
    writeIr(flags, compilation);
  printNotes(flags, request, compilation.asksForDropout());
  return 0;
}

} // namespace kerf::driver
