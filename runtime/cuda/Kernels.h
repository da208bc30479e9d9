// GPU code that is loaded, and the launch of its kernels.

#ifndef KERF_RUNTIME_CUDA_KERNELS_H
#define KERF_RUNTIME_CUDA_KERNELS_H

#include "runtime/cuda/Device.h"
#include "runtime/format/Manifest.h"

#include <array>
#include <span>
#include <vector>

namespace kerf::runtime::cuda {

/// It does not move, because the driver keeps pointers into it.
class Kernels {
public:
  /// `code` is PTX or a cubin. The driver compiles PTX now, and keeps the
  /// result in its cache for later runs.
  Kernels(std::string_view code, std::span<const format::Kernel> kernels);
  Kernels(const Kernels &) = delete;
  Kernels &operator=(const Kernels &) = delete;

  void launch(int64_t kernel, std::span<void *const> arguments,
              cudaStream_t stream);

private:
  struct Entry {
    cudaKernel_t kernel = nullptr;
    dim3 grid, block;
    std::string action;
  };

  std::array<char, 1024> log = {};
  std::array<cudaJitOption, 2> options;
  std::array<void *, 2> optionValues;
  Handle<cudaLibrary_t, cudaLibraryUnload> library;
  std::vector<Entry> entries;
  /// CUDA takes the address of each argument.
  std::vector<void *> addresses;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_KERNELS_H
