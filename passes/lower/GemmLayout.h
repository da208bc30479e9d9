// An einsum as one row-major GEMM. Here an einsum is a `graph.einsum`, or one
// step of a `dist.summa`.

#ifndef KERF_PASSES_LOWER_GEMMLAYOUT_H
#define KERF_PASSES_LOWER_GEMMLAYOUT_H

#include "dialects/graph/GraphDialect.h"

namespace kerf {

namespace exec {
class GemmOp;
} // namespace exec

/// An einsum's indices by their part in `c[batch, m, n] = a[batch, m, k] ·
/// b[batch, k, n]`. Indices of size 1 lie anywhere, and are left out of every
/// string.
struct GemmIndices {
  explicit GemmIndices(mlir::Operation *einsum);

  IndexSpec spec;
  /// The operand that is `a`: the one whose own indices come first in the
  /// result.
  unsigned a = 0;
  std::string batch, m, n, k;
  /// As they lie in memory.
  std::string aIndices, bIndices, cIndices;

  bool fitsA() const {
    return aIndices == batch + m + k || aIndices == batch + k + m;
  }
  bool fitsB() const {
    return bIndices == batch + k + n || bIndices == batch + n + k;
  }
  bool fitsC() const { return cIndices == batch + m + n; }
};

/// Whether a GEMM can take the einsum's tensors as they are.
bool matchGemm(mlir::Operation *einsum);

/// Whether `op` is an einsum whose GEMMs can add its result onto a buffer.
bool canAccumulate(mlir::Operation *op);

/// On the buffers of the einsum's operands and result, which must match.
exec::GemmOp createGemm(mlir::OpBuilder &builder, mlir::Operation *einsum,
                        llvm::ArrayRef<mlir::Value> buffers, bool accumulate);

/// Likewise for a `graph.grouped_einsum` on the device of one bank.
void createGroupedGemm(mlir::OpBuilder &builder, mlir::Operation *einsum,
                       llvm::ArrayRef<mlir::Value> buffers, bool accumulate);

} // namespace kerf

#endif // KERF_PASSES_LOWER_GEMMLAYOUT_H
