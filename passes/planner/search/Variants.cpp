#include "passes/planner/search/Variants.h"
#include "passes/planner/cost/FrameworkRules.h"
#include "passes/planner/cost/Simulation.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/StageCut.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace kerf::planner {

static constexpr int64_t kMostLayersToCutEveryWay = 8;
/// In pieces of work played and blocks priced, so that the result does not
/// depend on the clock.
static constexpr int64_t kPolishBudget = 40'000;

static std::vector<std::vector<int64_t>>
listCuts(const PricedChain &priced, const Layout &layout, int64_t memoryBytes) {
  if (!layout.stages.empty())
    return {layout.stages};
  int64_t layers = priced.prices.program.layers();
  if (!priced.prices.program.framework.rules.hasStages)
    return {cutEvenly(layers, layout.parts())};
  if (layout.pp == 1 || layout.chunks > 1)
    return listEvenCuts(priced.prices.program, layout.parts());
  std::vector<std::vector<int64_t>> cuts = {cutEvenly(layers, layout.parts())};
  if (layers <= kMostLayersToCutEveryWay) {
    // A bit for each gap between two layers.
    for (uint64_t gaps = 0; gaps < uint64_t{1} << (layers - 1); ++gaps) {
      if (std::popcount(gaps) != layout.pp - 1)
        continue;
      std::vector<int64_t> cut = {1};
      for (int64_t gap = 0; gap < layers - 1; ++gap)
        if (gaps >> gap & 1)
          cut.push_back(1);
        else
          ++cut.back();
      if (cut != cuts.front())
        cuts.push_back(std::move(cut));
    }
    return cuts;
  }
  if (auto cut = cutByCost(priced, layout, memoryBytes); cut != cuts.front())
    cuts.push_back(std::move(cut));
  return cuts;
}

/// Raises `kept` as far as memory allows. Says whether the result may be fast
/// enough.
static bool keepMostLayers(const PricedChain &priced, Layout layout,
                           const SlottedTimetable &timetable, Limits limits,
                           std::optional<Simulation> &simulation) {
  for (int64_t low = 0, high = std::ranges::max(layout.stages);
       high - low > 1;) {
    layout.kept = (low + high) / 2;
    Simulation tried(priced, layout);
    bool fits = tried.peakBytes(timetable) <= limits.bytes;
    (fits ? low : high) = layout.kept;
    if (fits)
      simulation.emplace(std::move(tried));
    else if (tried.leastSeconds() >= limits.seconds)
      return false;
  }
  return true;
}

VariantResult priceVariant(const PricedChain &priced, Layout layout,
                           const Pins &pins, Timetables &timetables,
                           Limits limits) {
  VariantResult result;
  int64_t kept = std::exchange(layout.kept, 1);
  bool keepsSome = !pins.kept && layout.recompute != Recompute::None &&
                   !whyCannotRun(priced.prices.program, layout);
  layout.kept = kept;
  for (std::vector<int64_t> &cut : listCuts(priced, layout, limits.bytes)) {
    layout.stages = std::move(cut);
    std::optional<Simulation> simulation(std::in_place, priced, layout);
    if (!keepsSome && simulation->leastSeconds() >= limits.seconds)
      continue;
    const SlottedTimetable &timetable =
        timetables.of(pipelineOf(priced.prices, layout));
    if (simulation->peakBytes(timetable) > limits.bytes) {
      result.lacksMemory = true;
      continue;
    }
    if ((keepsSome &&
         !keepMostLayers(priced, layout, timetable, limits, simulation)) ||
        simulation->leastSeconds() >= limits.seconds)
      continue;
    if (Plan plan = simulation->play(timetable);
        plan.stepSeconds * (1 + kTie) < limits.seconds) {
      limits.seconds = plan.stepSeconds;
      result.fastest = std::move(plan);
    }
  }
  return result;
}

Plan findSmallestVariant(const PricedChain &priced, const Pins &pins,
                         Timetables &timetables) {
  const PriceList &prices = priced.prices;
  // No other schedule holds less than the first.
  Layout layout = prices.layout;
  std::tie(layout.schedule, layout.chunks) =
      listSchedules(prices.program, layout, pins).front();
  const SlottedTimetable &timetable = timetables.of(pipelineOf(prices, layout));
  std::optional<Simulation> smallest;
  int64_t leastBytes = 0;
  for (auto [zero, replicas] :
       listZeroStages(prices.program, prices.cluster, layout, pins))
    for (Recompute recompute : listRecomputations(prices.program, pins)) {
      Layout variant = layout;
      variant.zero = zero;
      variant.replicas = replicas;
      variant.recompute = recompute;
      if (smallest && whyCannotRun(prices.program, variant))
        continue;
      for (std::vector<int64_t> &cut :
           listCuts(priced, variant, prices.cluster.device.memoryBytes)) {
        variant.stages = std::move(cut);
        Simulation simulation(priced, variant);
        if (int64_t bytes = simulation.peakBytes(timetable);
            !smallest || bytes < leastBytes) {
          leastBytes = bytes;
          smallest.emplace(std::move(simulation));
        }
      }
    }
  return smallest->play(timetable);
}

Plan polishChunks(const PricedChain &priced, Plan plan, const Pins &pins,
                  Timetables &timetables, Bounds &bounds, int64_t memoryBytes) {
  Layout layout = plan.layout;
  if (layout.chunks == 1 || pins.chunks || pins.stages)
    return plan;
  layout.stages.clear();
  layout.kept = pins.kept.value_or(0);
  for (layout.chunks = 2;
       layout.parts() <= priced.prices.program.layers() &&
       layout.chunks * layout.parts() * plan.microBatches <= kPolishBudget;
       ++layout.chunks)
    if (Variant variant{0, layout.schedule, layout.chunks, layout.zero,
                        layout.replicas, layout.recompute};
        !whyCannotRun(priced.prices.program, layout) &&
        bounds.leastSeconds(layout, variant, priced.chain, memoryBytes) <
            plan.stepSeconds)
      plan = priceVariant(priced, layout, pins, timetables,
                          {plan.stepSeconds, memoryBytes})
                 .fastest.value_or(plan);
  return plan;
}

Plan polishStages(const PricedChain &priced, Plan plan, const Pins &pins,
                  Timetables &timetables, int64_t memoryBytes) {
  if (pins.stages || !priced.prices.program.framework.rules.hasStages)
    return plan;
  int64_t parts = plan.layout.parts();
  int64_t tries = kPolishBudget / (parts * plan.microBatches +
                                   std::ssize(priced.chain.program.blocks));
  const SlottedTimetable &timetable =
      timetables.of(pipelineOf(priced.prices, plan.layout));
  // The nearest parts first, until a whole round of moves has failed.
  int64_t moves = parts * (parts - 1);
  for (int64_t move = 0, failed = 0; failed < moves && tries > 0;
       move = (move + 1) % moves, ++failed) {
    int64_t from = move % parts, to = (from + 1 + move / parts) % parts;
    if (plan.layout.stages[from] == 1)
      continue;
    --tries;
    Layout layout = plan.layout;
    --layout.stages[from];
    ++layout.stages[to];
    Simulation simulation(priced, layout);
    if (simulation.leastSeconds() >= plan.stepSeconds ||
        simulation.peakBytes(timetable) > memoryBytes)
      continue;
    if (Plan moved = simulation.play(timetable);
        moved.stepSeconds * (1 + kTie) < plan.stepSeconds) {
      plan = std::move(moved);
      failed = -1;
    }
  }
  return plan;
}

} // namespace kerf::planner
