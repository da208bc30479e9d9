#include "passes/planner/search/Candidate.h"

namespace kerf::planner {

const PricedChain *Candidate::chain(int64_t thrift) {
  // At a share of 1, all of the memory is worth as much as all of the time.
  constexpr std::array<double, kMostThrift + 1> kShares = {0.0, 0.1, 3.0,
                                                           1000.0};
  if (prices.layout.tp == 1)
    thrift = 0;
  std::optional<PricedChain> &known = chains[thrift];
  if (known)
    return &*known;
  std::optional<Cutting> cuts =
      placement.solve(prices, kShares[thrift] * placement.blocking.seconds /
                                  real(prices.cluster.device.memoryBytes));
  return cuts ? &known.emplace(prices, placements.chainOf(placement, *cuts))
              : nullptr;
}

void Candidate::forEachChain(
    const Pins &pins,
    llvm::function_ref<bool(const PricedChain &, int64_t)> visit) {
  const Chain *previous = nullptr;
  for (int64_t thrift = pins.thrift.value_or(0);
       thrift <= pins.thrift.value_or(kMostThrift); ++thrift) {
    const PricedChain *next = chain(thrift);
    if (!next || (&next->chain != previous && !visit(*next, thrift)))
      return;
    previous = &next->chain;
  }
}

} // namespace kerf::planner
