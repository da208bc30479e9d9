// A layout whose ops have been placed.

#ifndef KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H
#define KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H

#include "passes/planner/search/Placements.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace kerf::planner {

class Candidate {
public:
  Candidate(const Program &program, const Cluster &cluster,
            const Layout &layout, Placements &placements)
      : prices(program, cluster, layout), placement(placements.of(prices)),
        placements(placements) {}

  /// Null if the layout cannot split the batch.
  const PricedChain *chain(int64_t thrift);
  /// Each distinct chain that the pins allow, by its least thrift, until
  /// `visit` returns false.
  void forEachChain(
      const Pins &pins,
      llvm::function_ref<bool(const PricedChain &, int64_t thrift)> visit);

  const PriceList prices;
  const Placement &placement;

private:
  Placements &placements;
  std::array<std::optional<PricedChain>, kMostThrift + 1> chains;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_CANDIDATE_H
