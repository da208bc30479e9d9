#include "runtime/Backend.h"

#include "runtime/format/Error.h"

namespace kerf::runtime {

std::unique_ptr<Backend>
createBackend(format::Target target,
              [[maybe_unused]] const BackendOptions &options) {
  if (target == format::Target::Cpu) {
#ifdef KERF_HAS_CPU
    return createCpuBackend(options);
#else
    throw Failure("the executable is for CPUs, but kerf-run was built without "
                  "that backend; build it where oneDNN and Open MPI are found");
#endif
  }
#ifdef KERF_HAS_CUDA
  return createCudaBackend(options);
#else
  throw Failure("the executable is for CUDA, but kerf-run was built without "
                "that backend; build it where a CUDA toolkit is found, or "
                "compile the model for a cpu cluster");
#endif
}

} // namespace kerf::runtime
