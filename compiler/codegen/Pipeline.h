// From `exec.kernel` ops to LLVM IR.

#ifndef KERF_COMPILER_CODEGEN_PIPELINE_H
#define KERF_COMPILER_CODEGEN_PIPELINE_H

#include "runtime/format/Manifest.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"

#include <memory>

namespace kerf::codegen {

struct LoweredKernels {
  /// Not yet optimised, and with no target set.
  std::unique_ptr<llvm::Module> module;
  std::vector<format::Kernel> kernels;
};

/// Both work on a copy of the kernels of `module`.
mlir::FailureOr<LoweredKernels> lowerForHost(mlir::ModuleOp module,
                                             unsigned vectorWidth,
                                             llvm::LLVMContext &context);
mlir::FailureOr<LoweredKernels> lowerForGpu(mlir::ModuleOp module,
                                            unsigned capability,
                                            llvm::LLVMContext &context);

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_PIPELINE_H
