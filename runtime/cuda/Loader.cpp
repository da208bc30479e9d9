// NVIDIA's libraries are a gigabyte that a CPU run should neither map nor need.
// So the backend is a module, and this is all of it that kerf-run links.

#include "runtime/cuda/Module.h"
#include "runtime/format/Error.h"

#include <dlfcn.h>
#include <filesystem>

namespace kerf::runtime {

std::unique_ptr<Backend> createCudaBackend(const BackendOptions &options) {
  // Neither library is ever closed, since CUDA's threads outlive a backend.
  if (!dlopen("libcuda.so.1", RTLD_LAZY))
    throw Failure("the executable is for CUDA, but this host has no NVIDIA "
                  "driver (libcuda.so.1); run it on a host with GPUs, or "
                  "compile the model for a cpu cluster");

  std::filesystem::path prefix = std::filesystem::read_symlink("/proc/self/exe")
                                     .parent_path()
                                     .parent_path();
  void *module = dlopen((prefix / "lib" / KERF_CUDA_MODULE).c_str(), RTLD_NOW);
  void *entry = module ? dlsym(module, "kerfCreateCudaBackend") : nullptr;
  if (!entry)
    throw Failure(std::string("cannot load the CUDA backend: ") + dlerror());
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&kerfCreateCudaBackend)>(entry)(options));
}

} // namespace kerf::runtime
