// The steps of a reshard, on one device's tensors.

#ifndef KERF_PASSES_PARTITION_LOCALMOVES_H
#define KERF_PASSES_PARTITION_LOCALMOVES_H

#include "mlir/IR/Operation.h"

namespace kerf {

/// For an op whose types are local already. A slice or a make-partial becomes
/// graph ops, and is erased. A collective gets the copies that put whole chunks
/// end to end, and take them apart again; `scratchElements` counts those. Any
/// other op stays as it is.
mlir::LogicalResult localizeMove(mlir::Operation *op);

} // namespace kerf

#endif // KERF_PASSES_PARTITION_LOCALMOVES_H
