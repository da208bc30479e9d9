// Chooses the ops that one kernel computes.

#ifndef KERF_PASSES_LOWER_GROWER_H
#define KERF_PASSES_LOWER_GROWER_H

#include "passes/lower/KernelBuilder.h"

namespace kerf {

/// Whether a generated kernel is to compute or insert an op's value.
bool needsKernel(mlir::Operation *op);

/// The ops that a kernel in the place of `root` takes on: its producers, and
/// siblings that would otherwise read the same tensor again. It takes none from
/// before the `fence`, if there is one.
Fusion growFusion(mlir::Operation *root, mlir::Operation *fence);

} // namespace kerf

#endif // KERF_PASSES_LOWER_GROWER_H
