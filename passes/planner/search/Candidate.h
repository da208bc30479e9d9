// A layout whose ops have been placed.

#ifndef KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H
#define KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H

#include "passes/planner/search/Placements.h"

#include <list>

namespace kerf::planner {

class Candidate {
public:
  Candidate(const Program &program, const Cluster &cluster,
            const Layout &layout, Placements &placements)
      : prices(program, cluster, layout), placement(placements.of(prices)),
        placements(placements) {}

  /// The fastest chain, and then those for a rising price of memory; null past
  /// the last, or if the layout cannot split the batch.
  const PricedChain *chain(size_t index);

  const PriceList prices;
  const Placement &placement;

private:
  Placements &placements;
  std::list<PricedChain> chains;
  size_t solved = 0;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H
