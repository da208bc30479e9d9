// What this machine has.

#ifndef KERF_PASSES_PLANNER_INPUT_HOST_H
#define KERF_PASSES_PLANNER_INPUT_HOST_H

#include <cstdint>
#include <string>
#include <vector>

namespace kerf {

struct HostGpu {
  /// As the driver has it: `NVIDIA H100 80GB HBM3`.
  std::string name;
  /// 90 for `sm_90`.
  int64_t capability = 0;
  int64_t memoryBytes = 0;
};

/// The GPUs that `nvidia-smi` lists and `CUDA_VISIBLE_DEVICES` allows. None if
/// there is no driver.
std::vector<HostGpu> hostGpus();

// What this process may use, which in a container is less than the machine has.
int64_t hostCores();
int64_t hostMemoryBytes();

} // namespace kerf

#endif // KERF_PASSES_PLANNER_INPUT_HOST_H
