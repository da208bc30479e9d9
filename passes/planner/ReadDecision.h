// What the planner needs to know of the ops that share a strategy.

#ifndef KERF_PASSES_PLANNER_READDECISION_H
#define KERF_PASSES_PLANNER_READDECISION_H

#include "passes/planner/Program.h"
#include "passes/prepare/DimensionTags.h"

namespace kerf {

/// Adds to its decision what `op` shows. It stands for `source`, and is about
/// to become the program's next op.
void addToDecision(mlir::Operation *source, const planner::Op &op,
                   const DimensionTags &tags, planner::Program &program);

} // namespace kerf

#endif // KERF_PASSES_PLANNER_READDECISION_H
