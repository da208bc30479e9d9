// The two halves of a manifest: its commands, and where its tensors lie.

#ifndef KERF_COMPILER_EMIT_MANIFESTPARTS_H
#define KERF_COMPILER_EMIT_MANIFESTPARTS_H

#include "dialects/dist/DistDialect.h"
#include "runtime/format/Manifest.h"

namespace kerf {

/// Fills in the routines, the groups and each stage's step.
mlir::LogicalResult emitCommands(mlir::ModuleOp module,
                                 format::Manifest &manifest);

/// Fills in the weights, inputs and outputs, and each stage's pieces of them.
void emitTensors(mlir::ModuleOp module, format::Manifest &manifest);

format::DType dtypeOf(mlir::Type tensorOrBuffer);
format::Axes toFormat(const Axes &axes);
format::Buffer bufferOf(dist::VariableOp variable);
/// An offset or size that `--exec-plan-arena` has set.
int64_t plannedBytes(mlir::Operation *op, llvm::StringRef attribute);

} // namespace kerf

#endif // KERF_COMPILER_EMIT_MANIFESTPARTS_H
