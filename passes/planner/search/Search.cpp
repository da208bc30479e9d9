// The outer search: layouts, best first, under bounds that never overestimate.

#include "passes/planner/search/Search.h"
#include "passes/planner/cost/FrameworkRules.h"
#include "passes/planner/search/Bounds.h"
#include "passes/planner/search/Candidate.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/Ranking.h"
#include "passes/planner/search/Relaxations.h"
#include "passes/planner/search/ResolvePins.h"
#include "passes/planner/search/Smallest.h"
#include "passes/planner/search/Variants.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <queue>
#include <utility>

namespace kerf::planner {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

class Search {
public:
  Search(const Program &program, const Cluster &cluster, const Pins &pins,
         const SearchOptions &options)
      : program(program), cluster(cluster), pins(pins), options(options),
        placements(program, pins.overlap),
        relaxations(program, cluster, pins, placements),
        bounds(program, cluster, pins, placements),
        counts(listDeviceCounts(program, cluster, pins)) {}

  SearchResult run() && {
    Limits limits{options.limitSeconds.value_or(kNever),
                  cluster.device.memoryBytes};
    result.ranked = fastest(options.count, limits);
    if (result.ranked.empty() && options.limitSeconds)
      return std::move(result);
    if (result.ranked.empty() && !std::exchange(isShortOfMemory, true))
      result.ranked = fastest(options.count, limits);
    if (result.ranked.empty()) {
      result.ranked = {smallest()};
      return std::move(result);
    }
    std::ranges::copy(result.ranked, std::back_inserter(priced));
    for (int64_t bytes = result.ranked.front().peakBytes();
         options.wantsWholeFront && !isLate();) {
      std::vector<Plan> next = fastest(1, {kNever, bytes / 10 * 9});
      if (next.empty())
        break;
      bytes = priced.emplace_back(std::move(next.front())).peakBytes();
    }
    result.front = frontOf(std::move(priced));
    return std::move(result);
  }

private:
  /// A layout that waits under a bound on its time.
  struct Entry {
    double leastSeconds;
    /// It stands for so many in a row that have the same bounds.
    size_t layout, count;
    /// The bound on one micro-batch that this came from.
    LeastTimes micro = {};
    bool isRough = true;

    auto operator<=>(const Entry &) const = default;
  };
  struct Pending : Variant {
    /// Whether its bound is from its own chain.
    bool isClose = false;
  };
  /// One search for the fastest plans within some limits.
  struct Round {
    Ranking ranking;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue = {};
    /// What is left to price of each layout that is placed.
    std::map<size_t, std::vector<Pending>> variants = {};
    /// Layouts under `auto` that wait for the close, with the most that each
    /// can save over `1d` in a step.
    std::vector<std::pair<size_t, double>> deferred = {};
    bool isClosing = false;

    Limits limits() const { return ranking.limitsForAny(); }
  };

  bool isLate() {
    if (options.deadline &&
        std::chrono::steady_clock::now() > *options.deadline)
      result.isComplete = false;
    return !result.isComplete;
  }

  /// Lists the layouts that leave the next fewest devices idle.
  void listMore() {
    std::vector<Layout> more =
        listLayouts(program, cluster, pins, counts[listed++]);
    std::erase_if(more, [&](const Layout &layout) {
      std::optional<std::string> why = whyCannotRun(program, layout);
      if (why && refusal.empty())
        refusal = *why;
      return why.has_value();
    });
    auto isIdle = [&, layers = program.layers()](const Layout &layout) {
      return !givesEachPinEffect(layout, pins, layers);
    };
    if (!layouts.empty() || !std::ranges::all_of(more, isIdle))
      std::erase_if(more, isIdle);
    auto isImpossible = [&](const Layout &layout) {
      return relaxations.isImpossible(layout);
    };
    if (!layouts.empty() || !std::ranges::all_of(more, isImpossible))
      std::erase_if(more, isImpossible);
    if (layouts.empty())
      layouts = std::move(more);
    else
      layouts.insert(layouts.end(), more.begin(), more.end());
    candidates.resize(layouts.size());
  }

  Candidate &candidateOf(size_t index) {
    if (!candidates[index])
      candidates[index] = std::make_unique<Candidate>(
          program, cluster, layouts[index], placements);
    return *candidates[index];
  }

  LeastTimes leastTimes(size_t index) {
    return candidates[index] ? candidates[index]->placement.least
                             : relaxations.leastTimes(layouts[index]);
  }

  std::vector<Plan> fastest(size_t count, Limits limits) {
    Round round{{count, limits}};
    for (size_t queued = 0;;) {
      while (queued < layouts.size()) {
        size_t first = queued++;
        while (queued < layouts.size() && !candidates[first] &&
               !candidates[queued] &&
               relaxations.areAlike(layouts[first], layouts[queued]))
          ++queued;
        enqueue(round, {0, first, queued - first}, leastTimes(first));
      }
      double next =
          round.queue.empty() ? kNever : round.queue.top().leastSeconds;
      if (listed < counts.size() &&
          relaxations.leastStepSeconds(counts[listed]) <
              std::min(next, round.limits().seconds)) {
        listMore();
        continue;
      }
      if (!priced.empty() && isLate())
        break;
      if (next < round.limits().seconds) {
        advance(round);
        continue;
      }
      if (std::exchange(round.isClosing, true))
        break;
      // Where `1d` fits and is not ranked, it takes at least as long as the
      // last that is.
      for (auto [index, gainSeconds] : round.deferred)
        if (const Ranking &ranking = round.ranking;
            !ranking.isFull() || ranking.hasRival(layouts[index]) ||
            ranking.limitsForAny().seconds - gainSeconds <
                ranking.entries().front().plan.stepSeconds)
          enqueue(round, {0, index, 1}, leastTimes(index));
    }
    std::vector<Plan> plans;
    for (const auto &[found, chain] : round.ranking.entries()) {
      Plan &plan = plans.emplace_back(found);
      if (isLate())
        continue;

      plan = polishChunks(*chain, std::move(plan), pins, timetables, bounds,
                          limits.bytes);
      plan =
          polishStages(*chain, std::move(plan), pins, timetables, limits.bytes);
    }
    std::ranges::stable_sort(plans, {}, &Plan::stepSeconds);
    return plans;
  }

  /// Raises an entry's bound to what `micro` implies, closely if it would come
  /// next.
  void enqueue(Round &round, Entry entry, LeastTimes micro) {
    const Layout &layout = layouts[entry.layout];
    double &least = entry.leastSeconds;
    entry.micro = micro;
    least = std::max(least, bounds.roughSeconds(layout, micro.seconds));
    entry.isRough =
        !round.queue.empty() && least > round.queue.top().leastSeconds;
    if (!entry.isRough && least < round.limits().seconds)
      least =
          std::max(least, bounds.leastSeconds(layout, micro, round.limits()));
    if (least < round.limits().seconds)
      round.queue.push(entry);
  }

  /// Takes the layout with the least bound, and raises that bound by the next
  /// cheapest means: a closer formula, a smaller size's placement, its own
  /// placement, and at last the price of a variant.
  void advance(Round &round) {
    Entry entry = round.queue.top();
    round.queue.pop();
    size_t index = entry.layout;
    const Layout &layout = layouts[index];
    if (LeastTimes micro = leastTimes(index);
        micro != entry.micro || entry.isRough)
      return enqueue(round, entry, micro);
    if (candidates[index])
      return advanceVariants(round, entry);
    if (layouts.size() > 1 && relaxations.refine(layout))
      return enqueue(round, entry, leastTimes(index));

    if (size_t count = std::exchange(entry.count, 1); count > 1)
      round.queue.push(
          {entry.leastSeconds, index + 1, count - 1, entry.micro, false});
    if (std::optional<double> gain =
            round.isClosing ? std::nullopt : slightGainOf(layout))
      return round.deferred.push_back({index, *gain});
    enqueue(round, entry, candidateOf(index).placement.least);
  }

  /// The same, for the variant with the least bound of a layout that is placed.
  void advanceVariants(Round &round, Entry entry) {
    const Layout &layout = layouts[entry.layout];
    Candidate &candidate = *candidates[entry.layout];
    auto [known, isNew] = round.variants.try_emplace(entry.layout);
    std::vector<Pending> &left = known->second;
    if (isNew) {
      for (const Variant &variant : bounds.listVariants(
               layout, entry.micro, round.ranking.limitsFor(layout)))
        if (!whyCannotRun(program, variant.applyTo(layout)))
          left.push_back({variant});
    } else if (auto next =
                   std::ranges::min_element(left, {}, &Variant::leastSeconds);
               next->leastSeconds >= round.ranking.limitsFor(layout).seconds) {
      return;
    } else if (!std::exchange(next->isClose, true) &&
               !triesThrift(round, layout)) {
      next->leastSeconds =
          std::max(next->leastSeconds,
                   bounds.leastSeconds(layout, *next,
                                       candidate.chain(layout.thrift)->chain,
                                       round.limits().bytes));
    } else {
      Variant variant = *next;
      left.erase(next);
      // Recomputing cannot win where the plan fits without it, or is too slow
      // already.
      if (!tryVariant(round, candidate, variant) &&
          variant.recompute == Recompute::None)
        std::erase_if(left, [&](const Variant &other) {
          return std::tie(other.schedule, other.chunks, other.zero,
                          other.replicas) ==
                 std::tie(variant.schedule, variant.chunks, variant.zero,
                          variant.replicas);
        });
    }
    if (left.empty())
      return;
    entry.leastSeconds =
        std::ranges::min(left, {}, &Variant::leastSeconds).leastSeconds;
    if (entry.leastSeconds < round.ranking.limitsFor(layout).seconds)
      round.queue.push(entry);
  }

  /// What `auto` can save over `1d` in a step,
  /// if that is little. It mostly is, and pricing both would double the search.
  std::optional<double> slightGainOf(Layout layout) {
    constexpr double kSlightShare = 0.03;
    if (layout.scheme != Scheme::Auto || pins.scheme)
      return std::nullopt;
    LeastTimes least = relaxations.blockingTimes(layout);
    layout.scheme = Scheme::OneD;
    layout.sp = pins.sp.value_or(program.sequence > 1);
    PriceList prices(program, cluster, layout);
    LeastTimes plain = placements.of(prices).blocking;
    double gain = plain.seconds - least.seconds;
    if (gain >= kSlightShare * least.seconds)
      return std::nullopt;
    // The layers' part is spread over the stages, and the rest may all be on
    // the slowest.
    double inLayers = std::clamp((plain.layerSeconds - least.layerSeconds) *
                                     real(program.layers()),
                                 0.0, std::max(gain, 0.0));
    return real(prices.microBatches + layout.pp - 1) *
           (gain - inLayers + inLayers / real(layout.pp));
  }

  /// Devices that only repeat each other's work had better be idle, and those
  /// that only share out rows had better be replicas.
  bool wastesTensorAxis(const Chain &chain, const Layout &layout) const {
    if (layout.tp == 1 || pins.tp)
      return false;
    bool splitsRows = false;
    for (size_t i = 0; i < chain.choices.size(); ++i)
      for (const auto &[factor, axes] : chain.choices[i].splits) {
        if (factor != program.decisions[i].tagged[Batch])
          return false;
        splitsRows = true;
      }
    return splitsRows ? !pins.dp && !pins.micro && !pins.scheme &&
                            layout.micro % layout.tp == 0
                      : !pins.idle;
  }

  /// Whether a variant that is too large is tried with ops placed for less
  /// memory.
  bool triesThrift(const Round &round, const Layout &layout) const {
    return !pins.thrift && (isShortOfMemory || (layout.scheme == Scheme::Auto &&
                                                !round.isClosing));
  }

  /// Says whether its fastest placement lacked memory.
  bool tryVariant(Round &round, Candidate &candidate, const Variant &variant) {
    Layout layout = variant.applyTo(candidate.prices.layout);
    bool lacksMemory = false;
    candidate.forEachChain(pins, [&](const PricedChain &chain, int64_t thrift) {
      if (wastesTensorAxis(chain.chain, layout))
        return true;
      layout.thrift = thrift;
      VariantResult tried = priceVariant(chain, layout, pins, timetables,
                                         round.ranking.limitsFor(layout));
      lacksMemory |= tried.lacksMemory;
      bool triesNext =
          !tried.fastest && tried.lacksMemory && triesThrift(round, layout);
      if (tried.fastest)
        round.ranking.add(
            {priced.emplace_back(std::move(*tried.fastest)), &chain});
      return triesNext;
    });
    return lacksMemory;
  }

  Plan smallest() {
    if (layouts.empty() && !refusal.empty())
      throw InputError(refusal + "; change the layout, or --framework");
    if (layouts.empty())
      refusePins(program, counts.front());
    std::optional<Plan> plan = findSmallest(
        layouts, pins, bounds, timetables,
        [&](size_t index) -> Candidate & { return candidateOf(index); },
        [&] { return isLate(); });
    if (!plan)
      refuseBatchSplit(PriceList(program, cluster, layouts.front()));
    return std::move(*plan);
  }

  const Program &program;
  const Cluster &cluster;
  const Pins &pins;
  const SearchOptions &options;
  Placements placements;
  Relaxations relaxations;
  Bounds bounds;
  /// The numbers of devices to use, and how many of them have been listed.
  std::vector<int64_t> counts;
  size_t listed = 0;
  /// What the framework had against the first layout that it could not run.
  std::string refusal;
  /// Whether a search has found nothing that fits.
  bool isShortOfMemory = false;
  std::vector<Layout> layouts;

  std::vector<std::unique_ptr<Candidate>> candidates;
  Timetables timetables;
  /// Each plan that was ever ranked.
  std::vector<Plan> priced;
  SearchResult result;
};

} // namespace

SearchResult search(const Program &program, const Cluster &cluster,
                    const Pins &given, const SearchOptions &options) {
  Pins pins = resolvePins(program, cluster.devices, given);
  if (!program.framework.rules.hasThrift && !pins.thrift)
    pins.thrift = 0;
  return Search(program, cluster, pins, options).run();
}

} // namespace kerf::planner
