// The meaning of `exec.kernel`, as plainly as it can be run. It shares nothing
// with the code generators.

#ifndef KERF_TEST_COMPILER_CODEGEN_INTERPRETER_H
#define KERF_TEST_COMPILER_CODEGEN_INTERPRETER_H

#include "dialects/exec/KernelOps.h"
#include "test/compiler/codegen/Buffer.h"

namespace kerf::test {

/// Computes in f64, and rounds only to store.
void interpret(exec::KernelOp kernel, llvm::MutableArrayRef<Buffer> buffers);

} // namespace kerf::test

#endif // KERF_TEST_COMPILER_CODEGEN_INTERPRETER_H
