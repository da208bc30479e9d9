#include "compiler/driver/Request.h"

#include "compiler/driver/Console.h"
#include "passes/planner/cost/Framework.h"
#include "passes/planner/input/Quantity.h"
#include "passes/planner/input/Words.h"
#include "runtime/format/Error.h"

#include <cmath>

namespace kerf::driver {

planner::Pins readPins(const Flags &flags) {
  try {
    return planner::parsePins(flags.layout);
  } catch (const InputError &error) {
    throw InputError(std::string("--layout: ") + error.what());
  }
}

Processor readProcessor(const Flags &flags, const planner::Cluster &cluster) {
  if (!flags.cpu)
    return hostProcessor();
  std::optional<Processor> processor = findProcessor(*flags.cpu);
  if (!processor)
    throw InputError("--cpu: unknown processor '" + *flags.cpu + "'; " +
                     suggest(*flags.cpu, processorNames()));
  if (cluster.device.isGpu())
    throw InputError("--cpu is for a cluster of CPUs, and " + cluster.name +
                     " has GPUs; leave it out");
  return *processor;
}

std::string readFrameworkName(const Flags &flags) {
  try {
    return planner::readFramework(flags.framework).name;
  } catch (const InputError &error) {
    throw InputError(std::string("--framework: ") + error.what());
  }
}

void requireKerf(const std::string &framework, const std::string &subject) {
  if (framework != Workload().framework)
    throw InputError(subject + " is for " + framework +
                     ", and Kerf compiles only for its own runtime; use "
                     "--framework kerf");
}

void completeWorkload(Workload &workload, const import::Model &model) {
  if (!model.decoder)
    return;
  const import::Decoder &decoder = *model.decoder;
  if (workload.batch == 0)
    throw InputError("--batch is required: the number of sequences in a step, "
                     "as in --batch 8");
  if (workload.sequence == 0)
    workload.sequence =
        std::min(decoder.contextLength, kLongestDefaultSequence);
  if (decoder.hasLearnedPositions() &&
      workload.sequence > decoder.contextLength)
    throw InputError("--seq " + std::to_string(workload.sequence) +
                     " is past the " + std::to_string(decoder.contextLength) +
                     " positions of " + model.source +
                     "; use that many or fewer");
  if (workload.trains() && workload.sequence < 2)
    throw InputError(
        "--seq 1 leaves no token to predict; train with 2 or more");
}

Request readRequest(const Flags &flags) {
  Request request;
  request.model = import::findModel(flags.model);
  if (!flags.cluster)
    throw InputError(
        "--cluster is required, as in --cluster h100:8, cpu:2 or local");
  request.cluster =
      planner::readCluster(*flags.cluster, flags.network, flags.memory);
  request.pins = readPins(flags);

  Workload &workload = request.workload;
  workload.batch = flags.batch.value_or(0);
  workload.sequence = flags.sequence.value_or(0);
  workload.mode = flags.mode.value_or(workload.mode);
  workload.dtype =
      flags.dtype.value_or(request.cluster.device.isGpu() ? "bf16" : "f32");
  workload.optimizer = flags.optimizer.value_or(workload.optimizer);
  workload.dropout = flags.dropout.value_or(workload.dropout);
  workload.padded = flags.padded;
  workload.capacity = flags.capacity.value_or(0);
  bool isInRange = workload.capacity >= 1 && workload.capacity <= kMostCapacity;
  if (flags.capacity && !isInRange)
    throw InputError("--capacity needs a number of even shares from 1 to a "
                     "million, as in --capacity 1.5");
  workload.framework = readFrameworkName(flags);
  completeWorkload(workload, request.model);
  return request;
}

void printNotes(const Flags &flags, const Request &request,
                bool asksForDropout) {
  const import::Model &model = request.model;
  if (asksForDropout && request.workload.trains() &&
      request.workload.dropout == "off")
    printNote(model.source + " asks for dropout" +
              (model.dropout.empty()
                   ? ""
                   : " (" + joinWords(model.dropout, ", ") + ")") +
              "; Kerf trains without it unless given --dropout config");
  if (model.isQuantised)
    printNote(model.source + " is quantised; Kerf plans the model in " +
              request.workload.dtype + ", and cannot load quantised weights");
  int64_t limit = request.cluster.device.memoryBytes;
  if (flags.memory &&
      std::llround(parseQuantity(*flags.memory, Unit::Bytes).value_or(0)) >
          limit)
    printNote(
        "--memory only lowers what a device may use, so the limit stays " +
        formatBytes(limit) + "; a cluster file can describe a larger device");
}

} // namespace kerf::driver
