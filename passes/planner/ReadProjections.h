// Finds in a prepared module what its GEMMs may take over: each other, and the
// sums that follow them.

#ifndef KERF_PASSES_PLANNER_READPROJECTIONS_H
#define KERF_PASSES_PLANNER_READPROJECTIONS_H

#include "passes/planner/ModuleProgram.h"

namespace kerf {

/// Sets the routines' `siblings`, and the ops' `joinedShare` and `epilogue`.
void readProjections(ModuleProgram &read);

/// Gives `dist.joined` to the parameters of the siblings that become one under
/// the strategies that the module's ops have.
void markJoinedParameters(mlir::ModuleOp module, const ModuleProgram &read,
                          const planner::Plan &plan);

} // namespace kerf

#endif // KERF_PASSES_PLANNER_READPROJECTIONS_H
