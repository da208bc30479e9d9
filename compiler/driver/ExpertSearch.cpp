#include "compiler/driver/ExpertSearch.h"

#include "passes/planner/search/ResolvePins.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <limits>

namespace kerf::driver {

using planner::Plan;
using planner::SearchResult;

static void merge(SearchResult &all, SearchResult more, size_t count) {
  all.isComplete &= more.isComplete;
  std::vector<Plan> &ranked = all.ranked, &front = all.front;
  std::ranges::move(more.ranked, std::back_inserter(ranked));
  // The fastest that fit, or else the one that comes closest.
  std::ranges::stable_sort(ranked, {}, [](const Plan &plan) {
    return std::pair(plan.fits ? 0 : plan.peakBytes(), plan.stepSeconds);
  });
  auto fitting =
      static_cast<size_t>(std::ranges::count(ranked, true, &Plan::fits));
  ranked.resize(std::min(ranked.size(), std::clamp<size_t>(fitting, 1, count)));

  std::ranges::move(front, std::back_inserter(more.front));
  front = planner::frontOf(std::move(more.front));
}

SearchResult searchEachEp(const Compilation &compilation,
                          const planner::Cluster &cluster,
                          const planner::Pins &pins,
                          planner::SearchOptions options) {
  // Each search need only beat those before it, so the likeliest comes first:
  // the largest within a node, then the smaller, and then the larger.
  std::vector<int64_t> splits =
      listExpertSplits(compilation.program(), cluster.devices, pins);
  std::reverse(splits.begin(),
               std::ranges::upper_bound(splits, cluster.devicesPerNode));

  SearchResult all;
  std::map<int64_t, InputError> refusals;
  for (int64_t ep : splits) {
    if (!all.isComplete && all.ranked.front().fits)
      break;
    if (!options.wantsWholeFront && !all.ranked.empty() && all.ranked[0].fits)
      options.limitSeconds = all.ranked.size() == options.count
                                 ? all.ranked.back().stepSeconds
                                 : std::numeric_limits<double>::infinity();
    try {
      merge(all, search(compilation.program(ep), cluster, pins, options),
            options.count);
    } catch (const InputError &error) {
      refusals.emplace(ep, error);
    }
  }
  // The least `ep` asks the least of the pins.
  if (all.ranked.empty())
    throw InputError(refusals.begin()->second.what());
  return all;
}

Plan estimateAtEp(const Compilation &compilation,
                  const planner::Cluster &cluster, const planner::Pins &pins) {
  int64_t ep =
      listExpertSplits(compilation.program(), cluster.devices, pins).front();
  return estimate(compilation.program(ep), cluster, pins);
}

} // namespace kerf::driver
