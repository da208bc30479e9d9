#include "passes/planner/search/Variants.h"
#include "passes/planner/cost/Simulation.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/StageCut.h"

#include <algorithm>
#include <cmath>

namespace kerf::planner {

/// A plan must be faster by this share to beat a simpler one.
static constexpr double kTie = 1e-9;
/// Beyond this, another chunk saves little of the bubble.
static constexpr int64_t kMostChunks = 8;

bool isBetter(const Plan &a, const Plan &b) {
  if (a.fits != b.fits)
    return a.fits;
  return a.fits ? a.stepSeconds * (1 + kTie) < b.stepSeconds
                : a.peakBytes() < b.peakBytes();
}

/// Stage s takes `leadShare`·(x₀ + … + xₛ₋₁) + m·xₛ. The greatest of those is
/// least when they are equal, which makes the xₛ a geometric series.
double leastPipelineSeconds(const Layout &layout, int64_t microBatches,
                            double seconds, double leadShare) {
  double m = real(microBatches), stages = real(layout.pp);
  if (leadShare == 0)
    return m * seconds / stages;
  return leadShare * seconds / (1 - std::pow(1 - leadShare / m, stages));
}

namespace {

/// The pinned value, or else all of `open`.
template <typename Value>
std::vector<Value> valuesOf(const std::optional<Value> &pin,
                            std::vector<Value> open) {
  return pin ? std::vector{*pin} : open;
}

std::vector<Layout> listSchedules(const PriceList &prices, const Pins &pins) {
  using enum ScheduleKind;
  Layout layout = prices.layout;
  std::vector<ScheduleKind> kinds = {OneFOneB};
  if (layout.pp > 1 && prices.program.train)
    kinds = {OneFOneB, GPipe, ZeroBubble};
  if (layout.pp > 1 && pins.chunks != 1)
    kinds.push_back(Interleaved);
  int64_t most = layout.pp == 1 ? 1
                                : std::min(prices.program.layers() / layout.pp,
                                           kMostChunks);
  std::vector<Layout> layouts;
  for (ScheduleKind kind : valuesOf(pins.schedule, kinds)) {
    layout.schedule = kind;
    std::vector<int64_t> chunks;
    for (int64_t count = 2; kind == Interleaved && count <= most; ++count)
      chunks.push_back(count);
    if (chunks.empty() && (kind != Interleaved || pins.schedule))
      chunks = {1};
    for (int64_t count : valuesOf(pins.chunks, chunks)) {
      layout.chunks = count;
      layouts.push_back(layout);
    }
  }
  return layouts;
}

/// Each ZeRO stage over all replicas, and over those that share a node.
std::vector<std::pair<int64_t, int64_t>> listZeroStages(const PriceList &prices,
                                                        const Pins &pins) {
  const Layout &layout = prices.layout;
  std::vector<int64_t> stages = {0}, replicas = {1};
  if (layout.dp * layout.cp > 1)
    stages = prices.program.train ? std::vector<int64_t>{0, 1, 2, 3}
                                  : std::vector<int64_t>{0, 3};
  int64_t perNode = prices.cluster.devicesPerNode,
          nodes = layout.devicesPerStage() / perNode;
  if (nodes > 1 && layout.devicesPerStage() % perNode == 0 &&
      layout.dp % nodes == 0 && layout.tp < perNode)
    replicas.push_back(nodes);
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (int64_t zero : valuesOf(pins.zero, stages))
    for (int64_t copies : valuesOf(pins.replicas, replicas))
      if (zero > 0 || copies == 1)
        pairs.emplace_back(zero, copies);
  return pairs;
}

std::vector<Recompute> listRecomputations(const PriceList &prices,
                                          const Pins &pins) {
  using enum Recompute;
  if (pins.kept > 0)
    return valuesOf(pins.recompute, {Selective, Full});
  return valuesOf(pins.recompute, prices.program.train
                                      ? std::vector{None, Selective, Full}
                                      : std::vector{None});
}

std::vector<std::vector<int64_t>> listCuts(const Chain &chain,
                                           const Layout &layout,
                                           const SlottedTimetable &timetable) {
  if (!layout.stages.empty())
    return {layout.stages};
  std::vector<std::vector<int64_t>> cuts = {
      cutEvenly(chain.prices.program.layers(), layout.parts())};
  if (layout.pp > 1)
    if (auto cut = cutByCost(chain, layout, timetable); cut != cuts.front())
      cuts.push_back(std::move(cut));
  return cuts;
}

class FastestVariant {
public:
  FastestVariant(const Chain &chain, const Pins &pins, Timetables &timetables,
                 double limitSeconds)
      : chain(chain), prices(chain.prices), pins(pins), timetables(timetables),
        limitSeconds(limitSeconds) {}

  VariantResult run() && {
    for (Layout layout : listSchedules(prices, pins))
      for (auto [zero, replicas] : listZeroStages(prices, pins)) {
        layout.zero = zero;
        layout.replicas = replicas;
        for (Recompute recompute : listRecomputations(prices, pins)) {
          layout.recompute = recompute;
          // Recomputing cannot win where the plan fits without it, or is too
          // slow already.
          if (!isTooLarge(layout) && recompute == Recompute::None)
            break;
        }
      }
    return std::move(result);
  }

private:
  /// Keeps the layout if it is the best so far. Says whether it might have been
  /// better still with more memory.
  bool isTooLarge(Layout layout) {
    if (leastSeconds(layout) >= limitSeconds)
      return false;
    bool isOver = leastBytes(layout) > real(memoryBytes());
    if (!isOver) {
      const SlottedTimetable &timetable =
          timetables.of(pipelineOf(prices, layout));
      for (std::vector<int64_t> &cut : listCuts(chain, layout, timetable)) {
        layout.stages = std::move(cut);
        isOver |= !tryCut(layout, timetable);
      }
    }
    result.lacksMemory |= isOver;
    return isOver;
  }

  /// Whether it fits.
  bool tryCut(Layout layout, const SlottedTimetable &timetable) {
    auto fits = [&](const Simulation &simulation) {
      return simulation.peakBytes(timetable) <= memoryBytes();
    };
    std::optional<Simulation> simulation(std::in_place, chain, layout);
    if (!fits(*simulation))
      return false;
    // As few layers are recomputed as memory allows.
    if (!pins.kept && layout.recompute != Recompute::None) {
      int64_t low = 0, high = std::ranges::max(layout.stages);
      while (high - low > 1) {
        layout.kept = (low + high) / 2;
        (fits(Simulation(chain, layout)) ? low : high) = layout.kept;
      }
      layout.kept = low;
      if (low > 0)
        simulation.emplace(chain, layout);
    }
    if (simulation->leastSeconds() < limitSeconds)
      if (Plan plan = simulation->play(timetable);
          plan.stepSeconds * (1 + kTie) < limitSeconds) {
        limitSeconds = plan.stepSeconds;
        result.fastest = std::move(plan);
      }
    return true;
  }

  int64_t memoryBytes() const { return prices.cluster.device.memoryBytes; }

  const std::vector<Chain::Link> &linksOf(const Layout &layout,
                                          Recompute recompute) const {
    return chain.links(recompute, pipelineOf(prices, layout).lastPhase() ==
                                      Phase::Weights);
  }

  /// However the stages are cut, and as if nothing were recomputed.
  double leastSeconds(const Layout &layout) const {
    double seconds = 0, leadShare = layout.chunks > 1 ? 0 : 1;
    for (const auto &[cost, uses] : linksOf(layout, Recompute::None)) {
      seconds += cost.seconds();
      if (layout.schedule == ScheduleKind::ZeroBubble && cost.seconds() > 0)
        leadShare = std::min(leadShare, cost.prices[Phase::Forward].seconds() /
                                            cost.seconds());
    }
    return leastPipelineSeconds(layout, prices.microBatches, seconds,
                                leadShare);
  }

  /// An even share of the buckets, and of what one micro-batch saves, or all of
  /// them do under GPipe.
  double leastBytes(const Layout &layout) const {
    int64_t bytes = 0, copies = layout.schedule == ScheduleKind::GPipe
                                    ? prices.microBatches
                                    : 1;
    for (const BucketCost *bucket : chain.bucketCosts(layout))
      bytes += bucket->memory.totalBytes();
    const std::vector<Chain::Link> &kept = linksOf(layout, Recompute::None),
                                   &replayed =
                                       linksOf(layout, layout.recompute);
    for (size_t i = 0; i < kept.size(); ++i)
      bytes += copies *
               std::min(kept[i].cost.savedBytes + kept[i].cost.savedLongerBytes,
                        replayed[i].cost.savedBytes +
                            replayed[i].cost.savedLongerBytes);
    return real(prices.cluster.device.reservedBytes) +
           real(bytes) / real(layout.pp);
  }

  const Chain &chain;
  const PriceList &prices;
  const Pins &pins;
  Timetables &timetables;
  double limitSeconds;
  VariantResult result;
};

} // namespace

VariantResult findFastestVariant(const Chain &chain, const Pins &pins,
                                 Timetables &timetables, double limitSeconds) {
  return FastestVariant(chain, pins, timetables, limitSeconds).run();
}

Plan findSmallestVariant(const Chain &chain, const Pins &pins,
                         Timetables &timetables) {
  const PriceList &prices = chain.prices;
  // No other schedule holds less than the first.
  Layout layout = listSchedules(prices, pins).front();
  const SlottedTimetable &timetable = timetables.of(pipelineOf(prices, layout));
  std::optional<Simulation> smallest;
  for (auto [zero, replicas] : listZeroStages(prices, pins))
    for (Recompute recompute : listRecomputations(prices, pins)) {
      Layout variant = layout;
      variant.zero = zero;
      variant.replicas = replicas;
      variant.recompute = recompute;
      for (std::vector<int64_t> &cut : listCuts(chain, variant, timetable)) {
        variant.stages = std::move(cut);
        Simulation simulation(chain, variant);
        if (!smallest ||
            simulation.peakBytes(timetable) < smallest->peakBytes(timetable))
          smallest.emplace(std::move(simulation));
      }
    }
  return smallest->play(timetable);
}

} // namespace kerf::planner
