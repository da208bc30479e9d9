// What the planner needs to know of a graph op beyond its factor rule: how it
// will be lowered.

#ifndef KERF_PASSES_PLANNER_OPPROFILE_H
#define KERF_PASSES_PLANNER_OPPROFILE_H

#include "passes/planner/Program.h"

#include "mlir/IR/Operation.h"

namespace kerf {

bool isBackward(mlir::Operation *op);
planner::Op::Kind kindOf(mlir::Operation *op);
double flopsPerPointOf(mlir::Operation *op);

/// Whether the op is a sum that may stay partial over the tensor axis: one of
/// gradients, or of parallel branches.
bool takesPartial(mlir::Operation *op);

/// Whether `--exec-fuse` is expected to keep a value out of memory.
bool isFused(mlir::OpResult value);

} // namespace kerf

#endif // KERF_PASSES_PLANNER_OPPROFILE_H
