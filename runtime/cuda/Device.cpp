#include "runtime/cuda/Device.h"

#include "runtime/format/Error.h"

#include <charconv>
#include <cstdlib>

namespace kerf::runtime::cuda {

static std::string spellVersion(int version) {
  return std::to_string(version / 1000) + "." +
         std::to_string(version % 1000 / 10);
}

static int countGpus() {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice)
    return 0;
  if (status == cudaErrorInsufficientDriver) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    throw Failure("the NVIDIA driver supports CUDA " + spellVersion(driver) +
                  ", but kerf-run was built with CUDA " +
                  spellVersion(CUDART_VERSION) +
                  "; update the driver, or build with an older toolkit");
  }
  check(status, "start CUDA");
  return count;
}

void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess)
    throw Failure("cannot " + std::string(action) + ": " +
                  cudaGetErrorString(status));
}

bool readSwitch(const char *variable, bool ifUnset) {
  const char *found = std::getenv(variable);
  if (!found)
    return ifUnset;
  std::string text = found;
  if (text != "0" && text != "1")
    throw InputError(variable + (" is '" + text + "'; it must be 0 or 1"));
  return text == "1";
}

bool ranksShareGpus() { return readSwitch("KERF_SHARE_GPU", false); }

int chooseGpu(const World &world, int visible) {
  if (visible == 0)
    throw Failure("the executable is for CUDA, but no GPU is visible; check "
                  "CUDA_VISIBLE_DEVICES, or compile the model for a cpu "
                  "cluster");
  // srun --gpus-per-task=1 shows each rank only its own GPU.
  const char *bound = std::getenv("SLURM_GPUS_PER_TASK");
  bool hasItsOwn = bound && std::string_view(bound) == "1";
  if (world.localSize > visible && !ranksShareGpus() && !hasItsOwn)
    throw Failure(std::to_string(world.localSize) +
                  " ranks on this host need a GPU each, but it shows " +
                  std::to_string(visible) +
                  "; use more hosts, compile for fewer devices, or set "
                  "KERF_SHARE_GPU=1 to check results on shared GPUs");
  return static_cast<int>(world.localRank % visible);
}

Device::Device(const World &world) {
  int index = chooseGpu(world, countGpus());
  std::string action = "use GPU " + std::to_string(index);
  check(cudaSetDevice(index), action);
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, index), action);
  name = "GPU " + std::to_string(index) + " (" + properties.name + ")";
  capability = properties.major * 10 + properties.minor;

  // Other ranks wait for a collective, so its blocks go ahead of a GEMM's.
  int lowest = 0, highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), action);
  check(cudaStreamCreateWithPriority(computeStream.out(), cudaStreamNonBlocking,
                                     lowest),
        action);
  for (Stream &stream : laneStreams)
    check(cudaStreamCreateWithPriority(stream.out(), cudaStreamNonBlocking,
                                       highest),
          action);
}

void Device::require(std::string_view target) const {
  std::string_view prefix = "sm_";
  int oldest = 0;
  if (target.starts_with(prefix))
    std::from_chars(target.data() + prefix.size(),
                    target.data() + target.size(), oldest);
  if (oldest <= 0)
    throw InputError("the executable needs '" + std::string(target) +
                     "', which is not a GPU architecture such as sm_80");
  if (capability < oldest)
    throw InputError("the executable needs " + std::string(target) +
                     " or newer, but " + name + " is sm_" +
                     std::to_string(capability) +
                     "; compile it for a cluster of these GPUs");
}

Memory Device::allocate(int64_t bytes) const {
  Memory memory;
  cudaError_t status = cudaMalloc(memory.out(), bytes);
  if (status == cudaErrorMemoryAllocation) {
    size_t freeBytes = 0, totalBytes = 0;
    cudaMemGetInfo(&freeBytes, &totalBytes);
    throw Failure("cannot allocate " + std::to_string(((bytes - 1) >> 20) + 1) +
                  " MiB: " + name + " has " + std::to_string(freeBytes >> 20) +
                  " MiB free of " + std::to_string(totalBytes >> 20) +
                  "; plan again with a lower --memory");
  }
  check(status, "allocate GPU memory");
  return memory;
}

PinnedMemory Device::allocatePinned(int64_t bytes) const {
  PinnedMemory memory;
  check(cudaHostAlloc(memory.out(), bytes, cudaHostAllocMapped),
        "pin host memory");
  return memory;
}

Event Device::createEvent() const {
  Event event;
  check(cudaEventCreateWithFlags(event.out(), cudaEventDisableTiming),
        "create an event");
  return event;
}

void Device::reserveWorkspace(int64_t bytes) {
  if (bytes <= scratchBytes)
    return;
  // Free first, so that the old and the new are never held together.
  scratch = {};
  scratchBytes = 0;
  scratch = allocate(bytes);
  scratchBytes = bytes;
}

} // namespace kerf::runtime::cuda
