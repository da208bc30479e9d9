// Minimises a sum of tables over a few discrete variables each, by eliminating
// one variable at a time. The work grows with the graph's treewidth, not with
// its size.

#ifndef KERF_PASSES_PLANNER_SEARCH_ELIMINATION_H
#define KERF_PASSES_PLANNER_SEARCH_ELIMINATION_H

#include "llvm/ADT/SmallVector.h"

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace kerf::planner {

struct CostTable {
  /// Distinct. The last varies fastest in `costs`.
  llvm::SmallVector<int, 2> variables;
  /// Infinite where a combination is forbidden.
  std::vector<double> costs;
};

/// A value for each variable, or nothing if every assignment is forbidden.
/// Among equal costs, lower values win.
///
/// The answer is exact unless some step would need a table of more than
/// `mostEntries`. The variable with the most neighbours is then fixed, at the
/// value that suits its own tables best, and the rest is solved exactly given
/// that.
std::optional<std::vector<int>>
minimize(const std::vector<int> &domainSizes,
         std::span<const CostTable *const> tables,
         size_t mostEntries = size_t{1} << 22);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_ELIMINATION_H
