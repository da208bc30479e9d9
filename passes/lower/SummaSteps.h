// A `dist.summa` as commands.

#ifndef KERF_PASSES_LOWER_SUMMASTEPS_H
#define KERF_PASSES_LOWER_SUMMASTEPS_H

#include "dialects/dist/DistDialect.h"

#include "mlir/IR/Builders.h"

namespace kerf {

/// Writes the broadcasts, GEMMs and reductions on `blocks`, the buffers of the
/// op's operands and result. A tensor that moves takes two more buffers in
/// turn, so that one travels while a GEMM uses the other. Tokens are below 8,
/// and all are waited for. A result that stays can `accumulate` onto its block.
void createSummaSteps(mlir::OpBuilder &builder, dist::SummaOp op,
                      llvm::ArrayRef<mlir::Value> blocks, bool accumulate);

} // namespace kerf

#endif // KERF_PASSES_LOWER_SUMMASTEPS_H
