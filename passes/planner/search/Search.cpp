// The outer search: layouts, best first, under bounds that never overestimate.

#include "passes/planner/search/Search.h"
#include "passes/planner/cost/Simulation.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/Placement.h"
#include "passes/planner/search/ResolvePins.h"
#include "passes/planner/search/StageCut.h"
#include "passes/planner/search/Variants.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <format>
#include <limits>
#include <queue>
#include <set>
#include <utility>

namespace kerf::planner {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

[[noreturn]] void refuseBatchSplit(const PriceList &prices) {
  throw InputError(std::format(
      "dp={},micro={} splits the batch, but {} mixes rows or needs them "
      "all; try dp=1,micro={}",
      prices.layout.dp, prices.layout.micro,
      prices.program.decisions[Placement(prices).obstacle].source,
      prices.program.batch));
}

/// Makes each placement once, for all the layouts that can share it.
class Placements {
public:
  const Placement &of(const PriceList &prices) {
    const Layout &layout = prices.layout;
    Key key{layout.tp,    layout.cp, layout.micro,  layout.scheme,
            layout.depth, layout.sp, layout.dp > 1, prices.microBatches > 1};
    const Placement &shared = known.try_emplace({key, 0}, prices).first->second;
    return shared.mixesRows
               ? known.try_emplace({key, layout.dp}, prices).first->second
               : shared;
  }

private:
  using Key =
      std::tuple<int64_t, int64_t, int64_t, Scheme, int64_t, bool, bool, bool>;
  std::map<std::pair<Key, int64_t>, Placement> known;
};

class Search {
public:
  Search(const Program &program, const Cluster &cluster, const Pins &pins,
         size_t count)
      : program(program), cluster(cluster), pins(pins), count(count),
        layouts(listLayouts(program, cluster.devices, pins)) {
    const Device &device = cluster.device;
    bool usesBf16 = std::ranges::any_of(
        program.tensors, [](auto &t) { return t.elementBytes == 2; });
    arithmeticSeconds =
        flopsOf(program) / std::max(device.f32FlopsPerSecond,
                                    usesBf16 ? device.bf16FlopsPerSecond : 0);
    for (const Parameter &parameter : program.parameters)
      parameterElements[{parameter.elementBytes, parameter.isTrained}] +=
          elementsOf(parameter.shape);
  }

  /// Each layout waits in a queue under a bound on its time. The first comes
  /// from its FLOPs alone, and the second from its placement.
  std::vector<Plan> fastest() {
    struct Entry {
      double leastSeconds;
      size_t layout;
      bool isPlaced;
      auto operator<=>(const Entry &) const = default;
    };
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
    for (size_t i = 0; i < layouts.size(); ++i) {
      const Layout &layout = layouts[i];
      if (leastBytes(layout) <= real(cluster.device.memoryBytes))
        queue.push(
            {leastSeconds(layout,
                          arithmeticSeconds * real(layout.micro) /
                              real(program.batch * layout.tp * layout.cp)),
             i, false});
    }
    while (!queue.empty() && queue.top().leastSeconds < limitSeconds()) {
      Entry entry = queue.top();
      queue.pop();
      PriceList prices(program, cluster, layouts[entry.layout]);
      const Placement &placement = placements.of(prices);
      if (entry.isPlaced)
        tryLayout(prices, placement);
      else
        queue.push({leastSeconds(prices.layout, placement.leastSeconds),
                    entry.layout, true});
    }
    return std::move(ranked);
  }

  Plan smallest() {
    std::ranges::stable_sort(layouts, {}, [&](const Layout &layout) {
      return std::pair(leastBytes(layout), layout.micro);
    });
    std::optional<Plan> best;
    // A larger micro-batch only adds to what a mesh must hold.
    std::set<std::tuple<int64_t, int64_t, int64_t, Scheme, int64_t, bool>>
        tried;
    for (const Layout &layout : layouts) {
      if (best && leastBytes(layout) >= real(best->peakBytes()))
        break;
      std::tuple mesh(layout.dp, layout.cp, layout.tp, layout.scheme,
                      layout.depth, layout.sp);
      if (tried.contains(mesh))
        continue;
      PriceList prices(program, cluster, layout);
      const Placement &placement = placements.of(prices);
      if (placement.leastSeconds == kNever)
        continue;
      tried.insert(mesh);
      Chain chain(prices,
                  *placement.solve(prices, 1000 * evenPrice(placement)));
      if (Plan plan = findSmallestVariant(chain, pins, timetables);
          !best || plan.peakBytes() < best->peakBytes())
        best = std::move(plan);
    }
    if (!best)
      refuseBatchSplit(PriceList(program, cluster, layouts.front()));
    return std::move(*best);
  }

private:
  double leastSeconds(const Layout &layout, double microBatchSeconds) const {
    bool isPlain = pins.schedule == ScheduleKind::OneFOneB ||
                   pins.schedule == ScheduleKind::GPipe;
    return leastPipelineSeconds(layout,
                                program.batch / (layout.dp * layout.micro),
                                microBatchSeconds, isPlain ? 1 : 0);
  }

  /// An even share of the parameters, under the highest ZeRO stage.
  double leastBytes(Layout layout) const {
    layout.zero = pins.zero.value_or(3);
    PriceList prices(program, cluster, layout);
    double bytes = 0;
    for (const auto &[kind, elements] : parameterElements)
      bytes += real(priceBucket(prices, layout,
                                {.elements = elements,
                                 .elementBytes = kind.first,
                                 .isTrained = kind.second,
                                 .partial = {}})
                        .memory.totalBytes());
    return real(cluster.device.reservedBytes) +
           bytes / real(layout.tp * layout.pp);
  }

  double limitSeconds() const {
    return ranked.size() < count ? kNever : ranked.back().stepSeconds;
  }

  /// At this price, all of the memory is worth as much as all of the time.
  double evenPrice(const Placement &placement) const {
    return placement.leastSeconds / real(cluster.device.memoryBytes);
  }

  /// If the fastest placement does not fit, memory is given a rising price
  /// until one does.
  void tryLayout(const PriceList &prices, const Placement &placement) {
    const Layout &layout = prices.layout;
    auto rival = std::ranges::find_if(ranked, [&](const Plan &plan) {
      return plan.layout.mesh() == layout.mesh() &&
             plan.layout.micro == layout.micro;
    });
    double limit = rival == ranked.end() ? limitSeconds() : rival->stepSeconds;
    std::optional<Plan> best;
    std::vector<Strategy> tried;
    for (double share : {0.0, 0.04, 0.64, 10.0, 1000.0}) {
      std::vector<Strategy> choices =
          *placement.solve(prices, share * evenPrice(placement));
      if (choices == std::exchange(tried, choices))
        continue;
      Chain chain(prices, std::move(choices));
      VariantResult result = findFastestVariant(chain, pins, timetables, limit);
      best = std::move(result.fastest);
      if (best || !result.lacksMemory || layout.tp == 1)
        break;
    }
    if (!best)
      return;
    if (rival != ranked.end())
      ranked.erase(rival);
    auto place = std::ranges::upper_bound(ranked, *best, isBetter);
    ranked.insert(place, std::move(*best));
    ranked.resize(std::min(ranked.size(), count));
  }

  const Program &program;
  const Cluster &cluster;
  const Pins &pins;
  size_t count;
  std::vector<Layout> layouts;
  /// Of the whole step, on one device at its best rate.
  double arithmeticSeconds = 0;
  /// By their element's bytes, and whether they are trained.
  std::map<std::pair<int64_t, bool>, int64_t> parameterElements;
  Placements placements;
  Timetables timetables;
  std::vector<Plan> ranked;
};

} // namespace

std::vector<Plan> search(const Program &program, const Cluster &cluster,
                         const Pins &given, size_t count) {
  Pins pins = resolvePins(program, cluster.devices, given);
  Search search(program, cluster, pins, count);
  std::vector<Plan> ranked = search.fastest();
  return ranked.empty() ? std::vector{search.smallest()} : ranked;
}

Plan estimate(const Program &program, const Cluster &cluster,
              const Pins &given) {
  Pins pins = addImpliedPins(program, given);
  Layout first = layoutOf(pins);
  if (first.schedule == ScheduleKind::Interleaved && first.pp > 1 &&
      !pins.chunks)
    first.chunks = 2;
  Pins all = pinAll(first);
  all.depth = pins.depth;
  Layout layout = listLayouts(program, cluster.devices,
                              resolvePins(program, cluster.devices, all))
                      .front();
  if (layout.stages.empty())
    layout.stages = cutEvenly(program.layers(), layout.parts());
  PriceList prices(program, cluster, layout);
  std::optional<std::vector<Strategy>> choices =
      Placement(prices).solve(prices);
  if (!choices)
    refuseBatchSplit(prices);
  Chain chain(prices, std::move(*choices));
  return Simulation(chain, layout)
      .play(SlottedTimetable(pipelineOf(prices, layout)));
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
