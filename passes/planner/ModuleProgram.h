// Between a module and the planner, which knows no MLIR.

#ifndef KERF_PASSES_PLANNER_MODULEPROGRAM_H
#define KERF_PASSES_PLANNER_MODULEPROGRAM_H

#include "passes/planner/Plan.h"
#include "passes/planner/Program.h"

#include "mlir/IR/BuiltinOps.h"

namespace kerf {

struct ModuleProgram {
  /// Its parameters are in the order of the module's `graph.parameter` ops.
  planner::Program program;
  /// What each of the program's ops and blocks stands for.
  std::vector<mlir::Operation *> ops, blocks;
};

/// Reads a module that `buildPreparePipeline` has prepared.
mlir::FailureOr<ModuleProgram> readProgram(mlir::ModuleOp module);

/// Gives the module its mesh, each op its strategy and each block its stage.
void applyPlan(mlir::ModuleOp module, const ModuleProgram &read,
               const planner::Plan &plan);

} // namespace kerf

#endif // KERF_PASSES_PLANNER_MODULEPROGRAM_H
