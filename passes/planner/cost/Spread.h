// How groups of ranks lie over a cluster's nodes, or over its pods. Either is a
// domain: a run of so many consecutive ranks. The work here does not grow with
// the number of ranks.

#ifndef KERF_PASSES_PLANNER_COST_SPREAD_H
#define KERF_PASSES_PLANNER_COST_SPREAD_H

#include "dialects/layout/Mesh.h"

namespace kerf::planner {

/// The worst that any of the groups meets. With 8 ranks to a domain, four
/// groups of 6 neighbours have 2 `domains`, 2 `fewest` and 2 `groups`:
///
///     aaaaaabb bbbbcccc ccdddddd
///
/// Where groups lie alike in all domains the figures are exact. Elsewhere they
/// are estimates, but `domains` is 1 only if no group leaves its domain.
struct Spread {
  /// Those that one group touches.
  int64_t domains = 1;
  /// The ranks that a group has in one of them.
  int64_t fewest = 1;
  /// Those that have to get out of one domain.
  int64_t groups = 0;
};

/// Of the groups whose ranks differ only in `axes`, and in which of `stages`
/// they belong to.
Spread spreadOf(const Mesh &mesh, const Axes &axes,
                const std::vector<int64_t> &stages, int64_t domainSize);

/// Of the pairs that a rank of one stage makes with its peer in another.
Spread spreadOfPairs(const Mesh &mesh, int64_t oneStage, int64_t otherStage,
                     int64_t domainSize);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_SPREAD_H
