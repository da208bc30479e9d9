// Turns a module's `exec.kernel` ops into code that the runtime can load.

#ifndef KERF_COMPILER_CODEGEN_CODEGEN_H
#define KERF_COMPILER_CODEGEN_CODEGEN_H

#include "compiler/codegen/Processor.h"
#include "runtime/format/Manifest.h"

#include "mlir/IR/BuiltinOps.h"

#include <string>
#include <vector>

namespace kerf {

struct KernelCode {
  /// A shared object or PTX text.
  std::string code;
  /// In the order of the module's `exec.kernel` ops.
  std::vector<format::Kernel> kernels;
  /// See `format::Manifest::requirements`.
  std::vector<std::string> requirements;
};

/// Vectorised code for `processor`. `module` is left as it is; failures are
/// reported as diagnostics.
mlir::FailureOr<KernelCode> generateHostCode(mlir::ModuleOp module,
                                             const Processor &processor);

/// PTX that runs on `architecture` (`sm_90`) and newer GPUs.
mlir::FailureOr<KernelCode> generatePtx(mlir::ModuleOp module,
                                        llvm::StringRef architecture);

/// Registers the passes that these run, and what they need, for `kerf-opt`.
void registerCodegenPasses();
void registerCodegenDialects(mlir::DialectRegistry &registry);

} // namespace kerf

#endif // KERF_COMPILER_CODEGEN_CODEGEN_H
