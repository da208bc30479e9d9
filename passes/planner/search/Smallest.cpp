#include "passes/planner/search/Smallest.h"
#include "passes/planner/search/Variants.h"

#include <algorithm>
#include <set>

namespace kerf::planner {

std::optional<Plan>
findSmallest(const std::vector<Layout> &layouts, const Pins &pins,
             Bounds &bounds, Timetables &timetables,
             llvm::function_ref<Candidate &(size_t)> candidateOf,
             llvm::function_ref<bool()> isLate) {
  constexpr size_t kMostMeshes = 24;
  std::vector<std::pair<double, size_t>> order;
  order.reserve(layouts.size());
  for (size_t i = 0; i < layouts.size(); ++i)
    order.emplace_back(bounds.leastBytes(layouts[i]), i);
  std::ranges::sort(order);
  std::optional<Plan> best;
  // A larger micro-batch only adds to what a mesh must hold.
  std::set<std::tuple<int64_t, int64_t, int64_t, int64_t, Scheme, bool>> tried;
  for (auto [bytes, index] : order) {
    const Layout &layout = layouts[index];
    if (best && (bytes >= real(best->peakBytes()) ||
                 tried.size() >= kMostMeshes || isLate()))
      break;
    std::tuple mesh(layout.dp, layout.cp, layout.tp, layout.pp, layout.scheme,
                    layout.sp);
    if (tried.contains(mesh))
      continue;
    candidateOf(index).forEachChain(
        pins, [&](const PricedChain &chain, int64_t thrift) {
          tried.insert(mesh);
          Plan plan = findSmallestVariant(chain, pins, timetables);
          plan.layout.thrift = thrift;
          if (!best || plan.peakBytes() < best->peakBytes())
            best = std::move(plan);
          return true;
        });
  }
  return best;
}

} // namespace kerf::planner
