#include "passes/planner/search/Candidate.h"

namespace kerf::planner {

const PricedChain *Candidate::chain(size_t index) {
  // At a share of 1, all of the memory is worth as much as all of the time.
  constexpr std::array kShares = {0.0, 0.1, 3.0, 1000.0};
  while (chains.size() <= index &&
         solved < (prices.layout.tp > 1 ? kShares.size() : 1)) {
    std::optional<Cutting> cuts =
        placement.solve(prices, kShares[solved++] * placement.least.seconds /
                                    real(prices.cluster.device.memoryBytes));
    if (!cuts)
      break;
    const Chain &next = placements.chainOf(placement, *cuts);
    if (chains.empty() || &next != &chains.back().chain)
      chains.emplace_back(prices, next);
  }
  return index < chains.size()
             ? &*std::next(chains.begin(), static_cast<ptrdiff_t>(index))
             : nullptr;
}

} // namespace kerf::planner
