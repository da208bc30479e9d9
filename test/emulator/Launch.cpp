// The CUDA runtime's calls that load and launch kernels. Where a GPU takes a
// cubin or PTX, these take a shared object of `Kernel`s.

#include "test/emulator/Fault.h"
#include "test/emulator/Handles.h"
#include "test/emulator/Memory.h"
#include "test/emulator/Streams.h"
#include "test/emulator/Threads.h"

#include <cstring>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

using namespace kerf::emulator;

namespace {

struct Library {
  /// It stays open, since `dlopen` would take another file with its number for
  /// this one.
  int file = -1;
  void *code = nullptr;
  std::vector<cudaKernel_t> kernels;
};

struct LoadedKernel {
  std::string name;
  const Kernel *kernel = nullptr;
};

} // namespace

cudaError_t cudaLibraryLoadData(cudaLibrary_t *handle, const void *code,
                                cudaJitOption * /*jitOptions*/,
                                void ** /*jitValues*/, unsigned /*jitCount*/,
                                cudaLibraryOption * /*options*/,
                                void ** /*values*/, unsigned /*count*/) {
  require(std::strncmp(static_cast<const char *>(code), ELFMAG, SELFMAG) == 0,
          "PTX is not emulated; compile the model with kerf-emulated");
  // The table of sections is last.
  const auto *header = static_cast<const Elf64_Ehdr *>(code);
  size_t bytes = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
  auto library = create<Library>(handle);
  library->file = memfd_create("kernels", MFD_CLOEXEC);
  require(write(library->file, code, bytes) == static_cast<ssize_t>(bytes),
          "cannot hold the kernels in a file");
  library->code = dlopen(
      ("/proc/self/fd/" + std::to_string(library->file)).c_str(), RTLD_NOW);
  if (!library->code)
    fault(dlerror());
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t handle) {
  finishAllStreams();
  auto library = destroy<Library>(handle);
  for (cudaKernel_t kernel : library->kernels)
    destroy<LoadedKernel>(kernel);
  dlclose(library->code);
  close(library->file);
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t handle,
                                 const char *name) {
  auto library = lookUp<Library>(handle);
  const Kernel *found = findKernel(library->code, name);
  if (!found)
    return cudaErrorSymbolNotFound;
  *create<LoadedKernel>(kernel) = {name, found};
  library->kernels.push_back(*kernel);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes,
                                  const void *handle) {
  *attributes = {};
  attributes->maxThreadsPerBlock =
      static_cast<int>(lookUp<LoadedKernel>(handle)->kernel->mostThreads);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *handle, dim3 grid, dim3 block,
                             void **addresses, size_t sharedBytes,
                             cudaStream_t stream) {
  require(sharedBytes == 0, "dynamic shared memory is not emulated");
  auto [name, kernel] = *lookUp<LoadedKernel>(handle);
  require(kernel->parameterCount * sizeof(void *) <= 4096,
          name + " has more than 4 KiB of parameters");
  std::vector<void *> arguments;
  std::vector<Bytes> buffers(kernel->parameterCount);
  for (long i = 0; i < kernel->parameterCount; ++i) {
    auto [alignmentBytes, bytes, isWritten] = kernel->parameters[i];
    void *&argument =
        arguments.emplace_back(*static_cast<void **>(addresses[i]));
    if (alignmentBytes == 0 || (!argument && bytes == 0))
      continue;
    std::string what = "argument " + std::to_string(i) + " of " + name;
    buffers[i] = resolve(argument, bytes, alignmentBytes, what);
    argument = buffers[i].data();
    // A GPU loads the others through a cache that does not see stores.
    for (long other = 0; other < i; ++other)
      if (isWritten || kernel->parameters[other].isWritten)
        require(!overlap(buffers[i], buffers[other]),
                what + " overlaps another, and one of them is written");
  }
  static bool backwards = false;
  backwards = !backwards;
  enqueue(stream, [=, kernel = kernel, backwards = backwards] {
    runGrid(*kernel, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z},
            arguments.data(), backwards);
  });
  return cudaSuccess;
}
