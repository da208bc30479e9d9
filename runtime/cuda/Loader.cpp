// NVIDIA's libraries are a gigabyte that a CPU run should neither map nor need.
// So the backend is a module, and this is all of it that kerf-run links.

#include "runtime/cuda/Module.h"
#include "runtime/format/Error.h"

#include <dlfcn.h>

namespace kerf::runtime {

std::unique_ptr<Backend> createCudaBackend(const BackendOptions &options) {
  // Neither library is ever closed, since CUDA's threads outlive a backend.
  if (!dlopen("libcuda.so.1", RTLD_LAZY))
    throw Failure("the executable is for CUDA, but this host has no NVIDIA "
                  "driver (libcuda.so.1); run it on a host with GPUs, or "
                  "compile the model for a cpu cluster");

  // The origin is that of this code: bin/ for kerf-run, and lib/ for libkerf.
  void *module = dlopen("$ORIGIN/../lib/" KERF_CUDA_MODULE, RTLD_NOW);
  void *entry = module ? dlsym(module, "kerfCreateCudaBackend") : nullptr;
  if (!entry)
    throw Failure(std::string("cannot load the CUDA backend: ") + dlerror());
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&kerfCreateCudaBackend)>(entry)(options));
}

} // namespace kerf::runtime
