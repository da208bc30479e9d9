#include "compiler/driver/ExpertSearch.h"

#include "passes/planner/search/ResolvePins.h"
#include "runtime/format/Error.h"

#include <algorithm>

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
  std::ranges::stable_sort(more.front, {}, [](const Plan &plan) {
    return std::pair(plan.stepSeconds, plan.peakBytes());
  });
  front.clear();
  for (Plan &plan : more.front)
    if (front.empty() || plan.peakBytes() < front.back().peakBytes())
      front.push_back(std::move(plan));
}

SearchResult searchEachEp(const Compilation &compilation,
                          const planner::Cluster &cluster,
                          const planner::Pins &pins,
                          planner::SearchOptions options) {
  SearchResult all;
  for (int64_t ep :
       listExpertSplits(compilation.program(), cluster.devices, pins)) {
    if (!all.isComplete)
      break;
    if (!options.wantsWholeFront && all.ranked.size() == options.count &&
        all.ranked.back().fits)
      options.limitSeconds = all.ranked.back().stepSeconds;
    try {
      merge(all, search(compilation.program(ep), cluster, pins, options),
            options.count);
    } catch (const InputError &) {
      // What is wrong with the pins themselves shows in the first search.
      if (all.ranked.empty())
        throw;
    }
  }
  return all;
}

Plan estimateAtEp(const Compilation &compilation,
                  const planner::Cluster &cluster, const planner::Pins &pins) {
  int64_t ep =
      listExpertSplits(compilation.program(), cluster.devices, pins).front();
  return estimate(compilation.program(ep), cluster, pins);
}

} // namespace kerf::driver
