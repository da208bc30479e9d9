// Gradients that are written once need not start from zeros.

#ifndef KERF_PASSES_STATE_FIRSTWRITES_H
#define KERF_PASSES_STATE_FIRSTWRITES_H

#include "passes/state/Bucket.h"

namespace kerf {

/// Finds the gradients to which one `dist.accumulate` adds in a whole step, or
/// under ZeRO 2 and 3 in one turn. Their members become `isOverwritten`, and
/// those ops get `kOverwritesAttr`.
void findFirstWrites(std::list<StageBuckets> &stages,
                     mlir::SymbolTable &symbols);

/// Zeroes what is not overwritten of `gradients`, which is a whole bucket. The
/// gaps between members are left alone if it `staysClean`: nothing else lives
/// in that buffer.
void zeroUnwritten(mlir::OpBuilder &builder, const Bucket &bucket,
                   mlir::Value gradients, bool staysClean);

} // namespace kerf

#endif // KERF_PASSES_STATE_FIRSTWRITES_H
