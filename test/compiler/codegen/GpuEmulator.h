// Runs the code meant for a GPU on the host, one fibre for each thread. That
// checks its indexing, alignment, shuffles and barriers on any machine; it does
// not check LLVM's PTX back end.

#ifndef KERF_TEST_COMPILER_CODEGEN_GPUEMULATOR_H
#define KERF_TEST_COMPILER_CODEGEN_GPUEMULATOR_H

#include "compiler/codegen/Codegen.h"

namespace kerf::test {

/// A shared object with one `ThreadFunction` for each kernel.
mlir::FailureOr<KernelCode> generateEmulatedGpuCode(mlir::ModuleOp module);

using ThreadFunction = void (*)(void *const *arguments);

/// Each warp runs as far ahead as the barriers let it. `backwards` reverses the
/// order of blocks, warps and threads.
void emulateLaunch(ThreadFunction function, const format::Kernel &kernel,
                   void *const *arguments, bool backwards);

} // namespace kerf::test

#endif // KERF_TEST_COMPILER_CODEGEN_GPUEMULATOR_H
