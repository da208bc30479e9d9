// A rank's GPU: its streams and its scratch memory.

#ifndef KERF_RUNTIME_CUDA_DEVICE_H
#define KERF_RUNTIME_CUDA_DEVICE_H

#include "runtime/Backend.h"
#include "runtime/cuda/Handle.h"

#include <cuda_runtime_api.h>
#include <string>
#include <string_view>

namespace kerf::runtime::cuda {

using Event = Handle<cudaEvent_t, cudaEventDestroy>;
using Memory = Handle<void *, cudaFree>;
using PinnedMemory = Handle<void *, cudaFreeHost>;
using Stream = Handle<cudaStream_t, cudaStreamDestroy>;

/// Throws `Failure`, as "cannot `action`: …".
void check(cudaError_t status, std::string_view action);

/// Throws `InputError` if the environment's `variable` is neither 0 nor 1.
bool readSwitch(const char *variable, bool ifUnset);

/// Whether `KERF_SHARE_GPU=1` lets the ranks of a host take turns on its GPUs.
/// That shows results, not speed.
bool ranksShareGpus();

/// Which of the `visible` GPUs is this rank's. Throws `Failure` if some rank of
/// this host would have none.
int chooseGpu(const World &world, int visible);

class Device {
public:
  /// Makes the rank's GPU the current one of this thread.
  explicit Device(const World &world);

  /// Throws `InputError` unless this GPU runs code for `target`, such as
  /// `sm_80`.
  void require(std::string_view target) const;
  /// 90 for `sm_90`.
  int architecture() const { return capability; }

  cudaStream_t compute() const { return computeStream; }
  cudaStream_t communication(Lane lane) const {
    return laneStreams[static_cast<size_t>(lane)];
  }

  Memory allocate(int64_t bytes) const;
  /// On the host, but within reach of the GPU.
  PinnedMemory allocatePinned(int64_t bytes) const;
  Event createEvent() const;

  /// Commands on the compute stream run one at a time, so they share a
  /// workspace. Reserving may move it.
  void reserveWorkspace(int64_t bytes);
  void *workspace() const { return scratch; }

private:
  std::string name;
  int capability = 0;
  Stream computeStream;
  std::array<Stream, kLaneCount> laneStreams;
  Memory scratch;
  int64_t scratchBytes = 0;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_DEVICE_H
