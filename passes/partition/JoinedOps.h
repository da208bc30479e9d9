// Does to a joined tensor as a whole what a function does to each of its parts.

#ifndef KERF_PASSES_PARTITION_JOINEDOPS_H
#define KERF_PASSES_PARTITION_JOINEDOPS_H

#include "dialects/dist/DistDialect.h"

namespace kerf {

/// The tensors of a GEMM with a weight are `output` [rows, own], `input` [rows,
/// shared] and `weight` [own, shared], each of which may be several indices. If
/// these are, this is the number of indices in `rows`.
std::optional<size_t> countRowIndices(llvm::StringRef output,
                                      llvm::StringRef input,
                                      llvm::StringRef weight);

/// The `dist.part`s of a tensor from left to right, if they are all of it.
llvm::SmallVector<dist::PartOp> partsOf(mlir::Value whole);

/// Joins what is done with the parts of each argument of a function.
///
///     x·Wᵢᵀ         the parts of x·Wᵀ
///     yᵢ + bᵢ       the parts of y + b
///     Σ dyᵢ·Wᵢ      join(dyᵢ)·W
///     join(dyᵢᵀ·x)  join(dyᵢ)ᵀ·x
///     join(Σ dyᵢ)   Σ join(dyᵢ), each a sum over rows
void joinOps(mlir::Block &body);

} // namespace kerf

#endif // KERF_PASSES_PARTITION_JOINEDOPS_H
