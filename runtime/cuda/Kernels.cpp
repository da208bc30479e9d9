#include "runtime/cuda/Kernels.h"

#include "runtime/format/Error.h"

namespace kerf::runtime::cuda {

static dim3 toDim3(const std::array<int64_t, 3> &sizes) {
  return {static_cast<unsigned>(sizes[0]), static_cast<unsigned>(sizes[1]),
          static_cast<unsigned>(sizes[2])};
}

Kernels::Kernels(std::string_view code, std::span<const format::Kernel> kernels)
    : options{cudaJitErrorLogBuffer, cudaJitErrorLogBufferSizeBytes},
      // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA passes sizes this way.
      optionValues{log.data(), reinterpret_cast<void *>(log.size() - 1)} {
  auto checkLoad = [&](cudaError_t status, const std::string &what) {
    if (status == cudaErrorInvalidPtx || status == cudaErrorSymbolNotFound ||
        status == cudaErrorInvalidKernelImage) {
      std::string_view reason =
          log[0] ? log.data() : cudaGetErrorString(status);
      throw InputError("cannot load " + what + " (" +
                       std::string(reason.substr(0, reason.find('\n'))) +
                       "); compile the model again");
    }
    check(status, "load " + what);
  };

  // PTX ends at a null character.
  checkLoad(cudaLibraryLoadData(library.out(), std::string(code).c_str(),
                                options.data(), optionValues.data(),
                                options.size(), nullptr, nullptr, 0),
            "the executable's GPU code");
  for (const format::Kernel &kernel : kernels) {
    std::string what = "kernel '" + kernel.name + "'";
    Entry entry{nullptr, toDim3(kernel.grid), toDim3(kernel.block),
                "launch " + what};
    checkLoad(cudaLibraryGetKernel(&entry.kernel, library, kernel.name.c_str()),
              what);
    // Loading is lazy. Asking about the kernel does it now, not in a step.
    cudaFuncAttributes attributes;
    checkLoad(cudaFuncGetAttributes(&attributes, entry.kernel), what);
    entries.push_back(std::move(entry));
  }
}

void Kernels::launch(int64_t kernel, std::span<void *const> arguments,
                     cudaStream_t stream) {
  addresses.clear();
  for (void *const &argument : arguments)
    addresses.push_back(static_cast<void *>(const_cast<void **>(&argument)));
  const Entry &entry = entries[kernel];
  check(cudaLaunchKernel(entry.kernel, entry.grid, entry.block,
                         addresses.data(), 0, stream),
        entry.action);
}

} // namespace kerf::runtime::cuda
