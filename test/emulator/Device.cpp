// The CUDA runtime's calls for devices and their memory: a host with many
// A100s.

#include "test/emulator/Capture.h"
#include "test/emulator/Fault.h"
#include "test/emulator/Memory.h"
#include "test/emulator/Streams.h"

#include <algorithm>
#include <cstring>
#include <vector>

using namespace kerf::emulator;

namespace {

constexpr int kGpus = 64, kMajor = 8, kMinor = 0;

size_t getMemoryBytes() {
  const char *mebibytes = std::getenv("KERF_EMULATOR_MIB");
  return (mebibytes ? std::stoul(mebibytes) : 81920) << 20;
}

thread_local int currentGpu = 0;

Bytes resolveEither(const void *address, size_t bytes, std::string_view what) {
  if (isOnDevice(address))
    return resolve(address, bytes, 1, what);
  return {static_cast<std::byte *>(const_cast<void *>(address)), bytes};
}

} // namespace

cudaError_t cudaGetDeviceCount(int *count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  require(gpu >= 0 && gpu < kGpus, "there is no such GPU");
  currentGpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *gpu) {
  *gpu = currentGpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int /*gpu*/) {
  *properties = {.name = "emulated on the host"};
  properties->major = kMajor, properties->minor = kMinor;
  properties->totalGlobalMem = getMemoryBytes();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute,
                                   int /*gpu*/) {
  require(attribute == cudaDevAttrComputeCapabilityMajor ||
              attribute == cudaDevAttrComputeCapabilityMinor,
          "this attribute of a device is not emulated");
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? kMajor : kMinor;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *freeBytes, size_t *totalBytes) {
  *totalBytes = getMemoryBytes();
  *freeBytes = *totalBytes - countAllocatedBytes();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
  requireNoCapture("memory is allocated");
  if (bytes > getMemoryBytes() - countAllocatedBytes())
    return cudaErrorMemoryAllocation;
  *address = allocate(bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
  finishAllStreams();
  release(address);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
  requireNoCapture("memory is pinned");
  require(flags == cudaHostAllocMapped, "only mapped host memory is emulated");
  *address = allocatePinned(bytes);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **mapped, void *address,
                                     unsigned /*flags*/) {
  *mapped = findPinned(address);
  require(*mapped, "memory that is not pinned has no device address");
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *address) {
  finishAllStreams();
  releasePinned(address);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *address, int value, size_t bytes,
                            cudaStream_t stream) {
  Bytes target = resolve(address, bytes, 1, "the target of a memset");
  enqueue(stream, [=] { std::memset(target.data(), value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemset2DAsync(void *address, size_t pitch, int value,
                              size_t width, size_t height,
                              cudaStream_t stream) {
  require(width <= pitch, "a memset's rows are wider than their pitch");
  for (size_t row = 0; row < height; ++row)
    cudaMemsetAsync(static_cast<std::byte *>(address) + row * pitch, value,
                    width, stream);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  cudaMemcpyKind actual = !isOnDevice(from) ? cudaMemcpyHostToDevice
                          : isOnDevice(to)  ? cudaMemcpyDeviceToDevice
                                            : cudaMemcpyDeviceToHost;
  require(kind == cudaMemcpyDefault || kind == actual,
          "a copy's addresses are not of its kind");
  if (bytes == 0)
    return cudaSuccess;
  require(isOnDevice(to) || isOnDevice(from), "a copy is within the host");
  // Pinned memory is read and written when the copy runs.
  if (void *mapped = findPinned(to))
    to = mapped;
  if (void *mapped = findPinned(from))
    from = mapped;
  require(!isCaptured(stream) || isOnDevice(to),
          "a copy to memory that is not pinned is captured");
  Bytes target = resolveEither(to, bytes, "the target of a copy");
  Bytes source = resolveEither(from, bytes, "the source of a copy");
  require(!overlap(target, source), "a copy overlaps itself");
  if (isOnDevice(from)) {
    enqueue(stream, [=] { std::memcpy(target.data(), source.data(), bytes); });
    return cudaSuccess;
  }
  // Memory that is not pinned is staged before the call returns, but a graph
  // keeps only its address. cudnn-frontend copies constants that way.
  enqueue(stream, [=, isInGraph = isCaptured(stream),
                   staged = std::vector(source.begin(), source.end())] {
    require(!isInGraph || std::ranges::equal(source, staged),
            "a graph reads host memory that has changed since its capture");
    std::memcpy(target.data(), staged.data(), bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t toPitch, const void *from,
                              size_t fromPitch, size_t width, size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  require(width <= toPitch && width <= fromPitch,
          "a copy's rows are wider than their pitch");
  for (size_t row = 0; row < height; ++row)
    cudaMemcpyAsync(static_cast<std::byte *>(to) + row * toPitch,
                    static_cast<const std::byte *>(from) + row * fromPitch,
                    width, kind, stream);
  return cudaSuccess;
}
