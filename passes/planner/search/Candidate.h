// A layout whose ops have been placed.

#ifndef KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H
#define KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H

#include "passes/planner/cost/BlockCost.h"
#include "passes/planner/search/Placement.h"

#include <list>

namespace kerf::planner {

/// Makes each placement once, for all the layouts that can share it.
class Placements {
public:
  const Placement &of(const PriceList &prices);

private:
  using Key = std::tuple<int64_t, int64_t, int64_t, int64_t, int64_t, Scheme,
                         int64_t, bool, int64_t>;
  std::list<Placement> all;
  std::map<Key, const Placement *> shared;
};

class Candidate {
public:
  Candidate(const Program &program, const Cluster &cluster,
            const Layout &layout, Placements &placements)
      : prices(program, cluster, layout), placement(placements.of(prices)) {}

  /// The fastest chain, and then those for a rising price of memory; null past
  /// the last.
  const Chain *chain(size_t index);

  /// Frees the chains, which are made again if they are asked for.
  void release() {
    chains.clear();
    solved = 0;
  }

  const PriceList prices;
  const Placement &placement;

private:
  std::list<Chain> chains;
  size_t solved = 0;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H
