// The ops around a wide product that can take its rows a chunk at a time. For a
// model's head and loss, forward and backward, they are:
//
//   logits[r, v]  = x[r, h] · w[v, h]
//   loss[r], dlogits[r, v] = cross-entropy of logits and labels[r]
//   dx[r, h]      = dlogits[r, v] · w[v, h]
//   dw[v, h]     += dlogits[r, v] · x[r, h]
//
// The planner looks for them in the whole model, and `--dist-chunk-rows` again
// in one device's.

#ifndef KERF_PASSES_PARTITION_ROWLOOP_H
#define KERF_PASSES_PARTITION_ROWLOOP_H

#include "dialects/graph/GraphDialect.h"

#include "llvm/ADT/SetVector.h"

namespace kerf {

struct RowLoop {
  int64_t rows = 1;
  /// In order. Only they use a value that is as large as the product.
  llvm::SetVector<mlir::Operation *> ops;
  /// The operands and results that have rows, and how many of their leading
  /// dimensions make those up.
  llvm::DenseMap<mlir::Value, unsigned> rowDims;
};

/// Nothing if an op on the way mixes rows, except to sum them into a gradient.
std::optional<RowLoop> findRowLoop(graph::EinsumOp product);

} // namespace kerf

#endif // KERF_PASSES_PARTITION_ROWLOOP_H
