// From the `exec` dialect to an executable.

#ifndef KERF_COMPILER_EMIT_EMIT_H
#define KERF_COMPILER_EMIT_EMIT_H

#include "compiler/codegen/Processor.h"
#include "runtime/format/Executable.h"

#include "mlir/IR/BuiltinOps.h"

namespace kerf {

/// The manifest and code of a module that `buildLowerPipeline` has lowered: for
/// GPUs of `architecture` (`sm_90`), or for `processor` if that is empty.
mlir::FailureOr<format::Executable> emitExecutable(mlir::ModuleOp module,
                                                   llvm::StringRef architecture,
                                                   const Processor &processor);

} // namespace kerf

#endif // KERF_COMPILER_EMIT_EMIT_H
