#ifndef KERF_COMPILER_CODEGEN_PASSES_H
#define KERF_COMPILER_CODEGEN_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace kerf::codegen {

/// How many tasks or blocks, and how many threads in a block, a lowered kernel
/// is to be launched with.
inline constexpr llvm::StringLiteral kGridAttribute = "exec.grid";
inline constexpr llvm::StringLiteral kBlockAttribute = "exec.block";

#define GEN_PASS_DECL
#include "compiler/codegen/Passes.h.inc"

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_PASSES_H
