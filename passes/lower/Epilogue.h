// The sums that a GEMM adds to its product on the way out.

#ifndef KERF_PASSES_LOWER_EPILOGUE_H
#define KERF_PASSES_LOWER_EPILOGUE_H

#include "dialects/graph/GraphDialect.h"

namespace kerf {

/// On a `graph.add` that a GEMM does: the operand that comes from that GEMM.
inline constexpr llvm::StringLiteral kEpilogueAttr = "exec.epilogue";

/// On a `dist.accumulate` that is the first to write its buffer, and so need
/// not read it; and on the `exec.gemm` that takes its place.
inline constexpr llvm::StringLiteral kOverwritesAttr = "exec.overwrites";

/// A `graph.add` of what a GEMM has computed so far and `term`.
struct EpilogueSum {
  mlir::OpOperand *product;
  mlir::Value term;
  /// It is added to each row, rather than being as large as the product.
  bool isBias;
};

/// At most one bias and one other term, in order. Each lies in memory before
/// the GEMM starts, whether the GEMM adds it or not.
llvm::SmallVector<EpilogueSum, 2> findEpilogue(graph::EinsumOp einsum);

/// Gives those sums `kEpilogueAttr`, and moves them up to the einsum.
void markEpilogue(graph::EinsumOp einsum);
/// The sums that have been marked.
llvm::SmallVector<EpilogueSum, 2> markedEpilogueOf(mlir::Operation *product);

} // namespace kerf

#endif // KERF_PASSES_LOWER_EPILOGUE_H
