// How a window slides along one dimension.

#ifndef KERF_DIALECTS_GRAPH_WINDOWS_H
#define KERF_DIALECTS_GRAPH_WINDOWS_H

#include "dialects/graph/GraphDialect.h"

namespace kerf::graph {

/// At place p and tap t, it is over the position
/// `(p·stride + t·dilation - padding) / spacing`.
struct Window {
  char index;
  /// `kNoFactor` if it is one element wide.
  char tap;
  int64_t stride, padding, dilation, spacing;
};

/// One for each index in the `along` of an op of WindowOps.td.
llvm::SmallVector<Window> windowsOf(mlir::Operation *op);

} // namespace kerf::graph

#endif // KERF_DIALECTS_GRAPH_WINDOWS_H
