// From ZeRO 2 on, a bucket is whole only while a block uses it.

#ifndef KERF_PASSES_STATE_TURNS_H
#define KERF_PASSES_STATE_TURNS_H

#include "passes/state/BucketBuilder.h"

namespace kerf {

/// Gives each call in `functions` the whole buckets that it needs, in buffers
/// that the calls take turns at. While call i runs, the weights of call i + 1
/// are gathered and the gradients of call i - 1 are scattered.
void takeTurns(BucketBuilder &builder, StageBuckets &stage,
               llvm::ArrayRef<mlir::func::FuncOp> functions);

} // namespace kerf

#endif // KERF_PASSES_STATE_TURNS_H
