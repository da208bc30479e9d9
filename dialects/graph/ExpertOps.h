// The ops of mixtures of experts.

#ifndef KERF_DIALECTS_GRAPH_EXPERTOPS_H
#define KERF_DIALECTS_GRAPH_EXPERTOPS_H

#include "dialects/graph/GraphDialect.h"

#define GET_OP_CLASSES
#include "dialects/graph/ExpertOps.h.inc"

namespace kerf::graph {

/// On a parameter whose checkpoint has a tensor for each index of its first
/// dimension. That index replaces the `{}` in its name.
inline constexpr llvm::StringLiteral kStackedAttr = "graph.stacked";

/// The dimensions of sorted rows. The slots start at `kFirstSlotDim`.
inline constexpr size_t kSourceDim = 0, kBankDim = 1, kFirstSlotDim = 2;

/// What the tokens of a dispatch or a combine have beyond their own dimensions.
struct TokenForm {
  TokenForm(mlir::Value tokens, mlir::Value places, mlir::Value sorted);

  bool hasWidth, hasChoices;
};

} // namespace kerf::graph

#endif // KERF_DIALECTS_GRAPH_EXPERTOPS_H
