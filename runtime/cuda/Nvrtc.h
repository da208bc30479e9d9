// Compiles the runtime's own kernels when an executable is loaded.

#ifndef KERF_RUNTIME_CUDA_NVRTC_H
#define KERF_RUNTIME_CUDA_NVRTC_H

#include <string>
#include <vector>

namespace kerf::runtime::cuda {

/// The cubin of `source` for `sm_<architecture>`. This needs no GPU.
std::string compileCubin(const char *name, const char *source,
                         std::vector<std::string> options, int architecture);

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_NVRTC_H
