// Decides in which piece of work each op of `@main` runs.

#ifndef KERF_PASSES_PIPELINE_PLACES_H
#define KERF_PASSES_PIPELINE_PLACES_H

#include "passes/schedule/Schedule.h"

#include "mlir/IR/Block.h"

namespace kerf {

struct Place {
  int64_t part = 0;
  Phase phase = Phase::Forward;
};

using Places = llvm::DenseMap<mlir::Operation *, Place>;

/// Calls have their places. The loss and outputs stay where they are computed,
/// and what lies between calls goes to its first user. Declarations, set-up and
/// what costs nothing get no place: they are copied to wherever they are used.
Places placeOps(mlir::Block &main);

} // namespace kerf

#endif // KERF_PASSES_PIPELINE_PLACES_H
