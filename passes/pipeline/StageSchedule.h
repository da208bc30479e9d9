// Writes one stage's share of a timetable as a `dist.stage`.

#ifndef KERF_PASSES_PIPELINE_STAGESCHEDULE_H
#define KERF_PASSES_PIPELINE_STAGESCHEDULE_H

#include "dialects/dist/DistDialect.h"
#include "passes/schedule/Timetable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

namespace kerf {

/// What the events of one part of the pipeline do.
struct PartActions {
  std::map<Timetable::Event, mlir::func::FuncOp> functions;
  /// What each kind of message carries, in the order that both of its ends use.
  std::map<Timetable::Event, llvm::SmallVector<dist::VariableOp>> messages;
};

/// `begin` runs before the first micro-batch, and `end` after the last. A
/// steady state becomes a loop, so the result does not grow with the
/// micro-batches. The runs that complete gradients, those of the last
/// micro-batch, are in no loop, so a later pass can replace just them.
void createStage(mlir::OpBuilder &builder, const Timetable &timetable,
                 int64_t stage, llvm::ArrayRef<PartActions> parts,
                 mlir::func::FuncOp begin, mlir::func::FuncOp end);

} // namespace kerf

#endif // KERF_PASSES_PIPELINE_STAGESCHEDULE_H
