// Writes one stage's share of a timetable as a `dist.stage`.

#ifndef KERF_PASSES_PIPELINE_STAGESCHEDULE_H
#define KERF_PASSES_PIPELINE_STAGESCHEDULE_H

#include "dialects/dist/DistDialect.h"
#include "passes/schedule/Schedule.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kerf {

struct StageParts {
  /// Before the first micro-batch, for each one, and after the last.
  mlir::func::FuncOp begin, forward, backward, end;
  /// What each kind of message carries, in the order that both of its ends use.
  std::map<Timetable::Event, llvm::SmallVector<dist::VariableOp>> messages;
};

/// A steady state becomes a loop, so the result does not grow with the
/// micro-batches.
void createStage(mlir::OpBuilder &builder, const Timetable &timetable,
                 int64_t stage, StageParts &parts);

} // namespace kerf

#endif // KERF_PASSES_PIPELINE_STAGESCHEDULE_H
