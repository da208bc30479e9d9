#include "passes/planner/search/Candidate.h"

#include <algorithm>

namespace kerf::planner {

const Placement &Placements::of(const PriceList &prices) {
  const Layout &layout = prices.layout;
  Mesh mesh = layout.mesh();
  // Only the links that a micro-batch's own collectives cross matter.
  auto linksOf = [&](const char *axis, int64_t size) {
    return size == 1 ? 0 : mesh.strideOf({axis, 1, size});
  };
  // Groups that do not line up with the nodes lie differently as devices are
  // added.
  int64_t span = std::max({layout.tp * linksOf(kTensorAxis, layout.tp),
                           layout.cp * linksOf(kContextAxis, layout.cp),
                           int64_t{1}}),
          perNode = prices.cluster.devicesPerNode;
  bool isAligned = perNode % span == 0 || span % perNode == 0;
  Key key{layout.tp,
          linksOf(kTensorAxis, layout.tp),
          layout.cp,
          linksOf(kContextAxis, layout.cp),
          layout.micro,
          layout.scheme,
          layout.depth,
          layout.sp,
          isAligned ? 0 : layout.devices()};
  // A placement that mixes no rows even when they are split suits all.
  if (auto found = shared.find(key); found != shared.end())
    return *found->second;
  const Placement &placement = all.emplace_back(prices);
  if (!placement.mixesRows && layout.dp * prices.microBatches > 1)
    shared[key] = &placement;
  return placement;
}

const Chain *Candidate::chain(size_t index) {
  // At a share of 1, all of the memory is worth as much as all of the time.
  constexpr std::array kShares = {0.0, 0.1, 3.0, 1000.0};
  while (chains.size() <= index &&
         solved < (prices.layout.tp > 1 ? kShares.size() : 1)) {
    std::vector<Strategy> choices =
        *placement.solve(prices, kShares[solved++] * placement.least.seconds /
                                     real(prices.cluster.device.memoryBytes));
    if (chains.empty() || choices != chains.back().choices)
      chains.emplace_back(prices, std::move(choices));
  }
  return index < chains.size()
             ? &*std::next(chains.begin(), static_cast<ptrdiff_t>(index))
             : nullptr;
}

} // namespace kerf::planner
