// Compiles the LLVM IR that is meant for a GPU for the host. That keeps its
// indexing, alignment, shuffles and barriers, and leaves out LLVM's PTX back
// end.

#ifndef KERF_TEST_EMULATOR_HOSTCODE_H
#define KERF_TEST_EMULATOR_HOSTCODE_H

#include "compiler/codegen/Codegen.h"

namespace kerf::emulator {

/// A shared object with a `Kernel` for each `exec.kernel`. Optimising takes
/// longer than a small model runs.
mlir::FailureOr<KernelCode> compileGpuKernelsForHost(mlir::ModuleOp module,
                                                     bool optimize);

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_HOSTCODE_H
