// The outer search: layouts, best first, under bounds that never overestimate.

#include "passes/planner/search/Search.h"
#include "passes/planner/cost/Simulation.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/Placement.h"
#include "passes/planner/search/StageCut.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <cmath>
#include <format>

namespace kerf::planner {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

/// Fitting comes first; then the faster of two that fit, or the smaller of two
/// that do not.
bool isBetter(const Plan &a, const Plan &b) {
  if (a.fits != b.fits)
    return a.fits;
  return a.fits ? a.stepSeconds * (1 + 1e-9) < b.stepSeconds
                : a.peakBytes() < b.peakBytes();
}

void keepBetter(std::optional<Plan> &best, Plan plan) {
  if (!best || isBetter(plan, *best))
    best = std::move(plan);
}

[[noreturn]] void refuseBatchSplit(const Program &program,
                                   const Cluster &cluster,
                                   const Layout &layout) {
  int obstacle = Placement(PriceList(program, cluster, layout)).obstacle;
  throw InputError(std::format(
      "dp={},micro={} splits the batch, but {} mixes rows or needs them "
      "all; try dp=1,micro={}",
      layout.dp, layout.micro, program.decisions[obstacle].source,
      program.batch));
}

/// What any plan under a layout needs at the least.
class Bounds {
public:
  Bounds(const Program &program, const Cluster &cluster)
      : program(program), cluster(cluster) {
    PriceList whole(program, cluster, {.micro = program.batch});
    std::vector<Strategy> unsplit(program.decisions.size());
    for (const BlockCost &block : priceBlocks(whole, unsplit).blocks)
      savedBytes += real(block.savedBytes);
    for (const Parameter &parameter : program.parameters)
      parameterBytes += real(whole.memoryOf(parameter, {}).totalBytes());
    const Device &device = cluster.device;
    bool usesBf16 = std::ranges::any_of(
        program.tensors, [](auto &t) { return t.elementBytes == 2; });
    seconds =
        flopsOf(program) / std::max(device.f32FlopsPerSecond,
                                    usesBf16 ? device.bf16FlopsPerSecond : 0);
  }

  /// Stage s cannot start before those ahead of it have each done one
  /// micro-batch, and then has all m to do. The least maximum of that over the
  /// stages has this form.
  double leastSeconds(const Layout &layout) const {
    double m = microBatches(layout);
    return seconds / real(layout.dp * layout.tp) / m /
           (1 - std::pow(1 - 1 / m, real(layout.pp)));
  }

  /// An even share of the parameters, and of what one micro-batch saves.
  double leastBytes(const Layout &layout) const {
    double saved = savedBytes / real(layout.dp) / microBatches(layout);
    return real(cluster.device.reservedBytes) +
           (parameterBytes + saved) / real(layout.tp * layout.pp);
  }

private:
  double microBatches(const Layout &layout) const {
    return real(program.batch) / real(layout.dp * layout.micro);
  }

  const Program &program;
  const Cluster &cluster;
  double seconds = 0, parameterBytes = 0, savedBytes = 0;
};

/// The best plans for one mesh, micro-batch size and scheme.
class LayoutSearch {
public:
  LayoutSearch(const Program &program, const Cluster &cluster,
               const Layout &layout, const Pins &pins)
      : prices(program, cluster, layout), placement(prices) {
    for (ScheduleKind kind : {ScheduleKind::OneFOneB, ScheduleKind::GPipe})
      if (pins.schedule ? kind == *pins.schedule
                        : kind == ScheduleKind::OneFOneB ||
                              (program.train && layout.pp > 1))
        timetables.emplace_back(
            kind, Timetable({kind, layout.pp, 1, prices.microBatches,
                             program.train}));
  }

  std::optional<Plan> fastest(double secondsPerByte = 0) const {
    std::optional<std::vector<Strategy>> choices =
        placement.solve(secondsPerByte);
    if (!choices)
      return std::nullopt;
    ChainCost chain = priceBlocks(prices, *choices);
    std::optional<Plan> best;
    for (const auto &[kind, timetable] : timetables) {
      std::vector<std::vector<int64_t>> cuts = {prices.layout.stages};
      if (cuts.front().empty())
        cuts = {cutEvenly(prices.program.layers(), prices.layout.pp),
                cutByCost(prices, timetable, *choices, chain)};
      cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
      for (const std::vector<int64_t> &cut : cuts) {
        Layout layout = prices.layout;
        layout.schedule = kind;
        layout.stages = cut;
        keepBetter(best, simulate(prices, layout, timetable, *choices, chain));
      }
    }
    return best;
  }

  /// If the fastest placement does not fit, memory is given a rising price
  /// until one does.
  std::optional<Plan> fastestThatFits() const {
    std::optional<Plan> best = fastest();
    if (!best || best->fits || prices.layout.tp == 1)
      return best;
    // At this price, all of the memory is worth as much as all of the time.
    double even =
        best->stepSeconds / real(prices.microBatches) / real(best->peakBytes());
    keepBetter(best, *fastest(1000 * even));
    if (!best->fits)
      return best;
    for (double share : {0.01, 0.04, 0.16, 0.64, 2.56, 10.24})
      if (Plan plan = *fastest(share * even); plan.fits) {
        keepBetter(best, std::move(plan));
        break;
      }
    return best;
  }

private:
  PriceList prices;
  Placement placement;
  std::vector<std::pair<ScheduleKind, Timetable>> timetables;
};

std::optional<Plan> bestUnder(const Program &program, const Cluster &cluster,
                              Layout layout, const Pins &pins) {
  std::optional<Plan> best =
      LayoutSearch(program, cluster, layout, pins).fastestThatFits();
  if (best && !pins.scheme && !pins.tp && layout.tp > 1) {
    layout.scheme = Scheme::Auto;
    if (std::optional<Plan> plan =
            LayoutSearch(program, cluster, layout, pins).fastestThatFits())
      keepBetter(best, std::move(*plan));
  }
  return best;
}

} // namespace

std::vector<Plan> search(const Program &program, const Cluster &cluster,
                         const Pins &pins, size_t count) {
  std::vector<Layout> layouts = listLayouts(program, cluster.devices, pins);
  Bounds bounds(program, cluster);
  auto leastSeconds = [&](const Layout &layout) {
    return bounds.leastSeconds(layout);
  };
  auto leastBytes = [&](const Layout &layout) {
    return bounds.leastBytes(layout);
  };

  std::vector<Plan> ranked;
  std::optional<Plan> closest;
  std::vector<Layout> tooLarge;
  std::ranges::stable_sort(layouts, {}, leastSeconds);
  for (const Layout &layout : layouts) {
    if (ranked.size() >= count &&
        leastSeconds(layout) >= ranked.back().stepSeconds)
      break;
    if (leastBytes(layout) > real(cluster.device.memoryBytes)) {
      tooLarge.push_back(layout);
    } else if (std::optional<Plan> plan =
                   bestUnder(program, cluster, layout, pins)) {
      if (!plan->fits) {
        keepBetter(closest, std::move(*plan));
        continue;
      }
      auto place = std::ranges::upper_bound(ranked, *plan, isBetter);
      ranked.insert(place, std::move(*plan));
      ranked.resize(std::min(ranked.size(), count));
    }
  }
  if (!ranked.empty())
    return ranked;

  std::ranges::stable_sort(tooLarge, {}, leastBytes);
  for (const Layout &layout : tooLarge) {
    if (closest && leastBytes(layout) >= real(closest->peakBytes()))
      break;
    if (std::optional<Plan> plan = bestUnder(program, cluster, layout, pins))
      keepBetter(closest, std::move(*plan));
  }
  if (!closest)
    refuseBatchSplit(program, cluster, layouts.front());
  return {std::move(*closest)};
}

Plan estimate(const Program &program, const Cluster &cluster,
              const Pins &given) {
  Pins pins = given;
  pins.pp = pins.pp.value_or(pins.stages ? std::ssize(*pins.stages) : 1);
  for (std::optional<int64_t> *pin : {&pins.dp, &pins.tp, &pins.micro})
    *pin = pin->value_or(1);
  pins.idle = pins.idle.value_or(0);
  pins.schedule = pins.schedule.value_or(ScheduleKind::OneFOneB);
  Layout layout = listLayouts(program, cluster.devices, pins).front();
  if (layout.stages.empty())
    layout.stages = cutEvenly(program.layers(), layout.pp);
  std::optional<Plan> plan =
      LayoutSearch(program, cluster, layout, pins).fastest();
  if (!plan)
    refuseBatchSplit(program, cluster, layout);
  return std::move(*plan);
}

Sharding shardingOf(const Program &program, const Plan &plan, size_t index) {
  const Parameter &parameter = program.parameters[index];
  return shardingOf(program, parameter,
                    choiceOf(program, parameter, plan.choices));
}

double flopsOf(const Program &program) {
  double flops = 0;
  for (const Block &block : program.blocks)
    for (int index : program.routines[block.routine].ops) {
      const Op &op = program.ops[index];
      double opFlops = op.flopsPerPoint;
      for (const Factor &factor : op.rule.factors)
        opFlops *= real(factor.size);
      flops += opFlops;
    }
  return flops;
}

} // namespace kerf::planner
