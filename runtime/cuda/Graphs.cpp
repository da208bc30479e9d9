#include "runtime/cuda/Graphs.h"

#include "runtime/format/Error.h"

#include <nvtx3/nvToolsExt.h>

namespace kerf::runtime::cuda {

static void checkGraph(cudaError_t status, const std::string &verb) {
  if (status != cudaSuccess)
    throw Failure("cannot " + verb +
                  " a CUDA graph: " + cudaGetErrorString(status) +
                  "; KERF_CUDA_GRAPHS=0 runs without them");
}

Graphs::Graphs(const Device &device, Lanes &lanes, Collectives &collectives)
    : stream(device.compute()), lanes(lanes), collectives(collectives),
      isOn(collectives.minimum(readSwitch("KERF_CUDA_GRAPHS", true)) != 0) {}

std::function<void()> Graphs::record(std::function<void()> commands) {
  if (!isOn)
    return commands;
  return [this, commands = std::move(commands),
          &recording = recordings.emplace_back()] {
    if (!std::exchange(recording.hasRun, true))
      return commands();
    lanes.join();
    if (!recording.graph)
      capture(commands, recording);
    collectives.expect(recording.operations);
    nvtxRangePushA("CUDA graph");
    cudaError_t status = cudaGraphLaunch(recording.graph, stream);
    nvtxRangePop();
    checkGraph(status, "launch");
  };
}

void Graphs::capture(const std::function<void()> &commands,
                     Recording &recording) {
  // NCCL allocates as it is captured, which may wait for its running kernels.
  check(cudaStreamSynchronize(stream), "finish the GPU's work");
  // NCCL's own threads make calls that the global mode would forbid.
  checkGraph(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
             "capture");
  Handle<cudaGraph_t, cudaGraphDestroy> graph;
  auto end = [&] {
    collectives.divert(nullptr);
    return cudaStreamEndCapture(stream, graph.out());
  };
  collectives.divert(&recording.operations);
  try {
    commands();
    lanes.join();
  } catch (...) {
    end();
    throw;
  }
  checkGraph(end(), "capture");
  // A lane's kernels keep their stream's priority.
  checkGraph(cudaGraphInstantiate(recording.graph.out(), graph,
                                  cudaGraphInstantiateFlagUseNodePriority),
             "build");
}

} // namespace kerf::runtime::cuda
