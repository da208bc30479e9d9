// `exec.kernel` and the ops of its body.

#ifndef KERF_DIALECTS_EXEC_KERNELOPS_H
#define KERF_DIALECTS_EXEC_KERNELOPS_H

#include "dialects/exec/ExecDialect.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace kerf::exec {

/// The type in which a kernel computes on an element: f32 for bf16, and
/// otherwise the element's own. `type` is a buffer, a tensor or an element.
mlir::Type getScalarType(mlir::Type type);

} // namespace kerf::exec

#include "dialects/exec/KernelEnums.h.inc"

#define GET_OP_CLASSES
#include "dialects/exec/KernelOps.h.inc"

#endif // KERF_DIALECTS_EXEC_KERNELOPS_H
