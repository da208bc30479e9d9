// Commands that are captured once as a CUDA graph, and then replayed.

#ifndef KERF_RUNTIME_CUDA_GRAPHS_H
#define KERF_RUNTIME_CUDA_GRAPHS_H

#include "runtime/cuda/Collectives.h"
#include "runtime/cuda/Lanes.h"

#include <deque>

namespace kerf::runtime::cuda {

/// Its graphs must end before the communicators, whose end waits for theirs.
class Graphs {
public:
  /// All ranks make theirs together. NCCL lets an operation be captured only if
  /// all its ranks do so, so `KERF_CUDA_GRAPHS=0` on one holds for all.
  Graphs(const Device &device, Lanes &lanes, Collectives &collectives);

  /// As `Backend::record`. The first call runs the commands as they are, since
  /// libraries load code and connect ranks then. The second captures them.
  std::function<void()> record(std::function<void()> commands);

private:
  struct Recording {
    bool hasRun = false;
    Handle<cudaGraphExec_t, cudaGraphExecDestroy> graph;
    Progress::Operations operations;
  };

  void capture(const std::function<void()> &commands, Recording &recording);

  cudaStream_t stream;
  Lanes &lanes;
  Collectives &collectives;
  bool isOn;
  std::deque<Recording> recordings;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_GRAPHS_H
