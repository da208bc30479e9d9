#include "passes/planner/search/Layouts.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

namespace kerf::planner {

std::vector<int64_t> divisorsOf(int64_t number, std::optional<int64_t> pin) {
  std::vector<int64_t> divisors;
  for (int64_t d = 1; d * d <= number; ++d)
    if (number % d == 0)
      divisors.insert(divisors.end(), {d, number / d});
  std::ranges::sort(divisors);
  divisors.erase(std::ranges::unique(divisors).begin(), divisors.end());
  std::erase_if(divisors, [&](int64_t d) { return pin && d != *pin; });
  return divisors;
}

std::vector<int64_t> depthsOf(Scheme scheme, int64_t tp,
                              std::optional<int64_t> pin) {
  auto isSquare = [](int64_t n) { return rootOf(n, 2) * rootOf(n, 2) == n; };
  if (scheme != Scheme::TwoAndAHalfD) {
    int64_t q = rootOf(tp, 3);
    bool fits = scheme == Scheme::TwoD     ? isSquare(tp)
                : scheme == Scheme::ThreeD ? q * q * q == tp
                                           : true;
    return fits ? std::vector<int64_t>{1} : std::vector<int64_t>();
  }
  // Layers of one device are no grid. One layer is 2D, and comes only if it is
  // asked for, or there is nothing else.
  std::vector<int64_t> depths = divisorsOf(tp, pin);
  std::erase_if(depths, [&](int64_t depth) {
    return !isSquare(tp / depth) || (depth == tp && tp > 1);
  });
  if (depths.size() > 1)
    std::erase(depths, 1);
  return depths;
}

/// Adds `layout` under each scheme that its tensor axis can take.
static void addSchemes(Layout layout, const Program &program, const Pins &pins,
                       std::vector<Layout> &layouts) {
  using enum Scheme;
  std::vector<Scheme> schemes = {OneD, Auto, TwoD, TwoAndAHalfD, ThreeD};
  if (pins.scheme || layout.tp == 1)
    schemes = {layout.scheme};
  for (Scheme scheme : schemes) {
    if (hasGrid(scheme) && (pins.sp == true || program.experts > 0 ||
                            (layout.tp == 1 && !pins.tp)))
      continue;
    layout.scheme = scheme;
    for (int64_t depth : depthsOf(scheme, layout.tp, pins.depth)) {
      // With more layers than rows in each, 2.5D is mostly data parallelism.
      if (scheme == TwoAndAHalfD && !pins.scheme &&
          (depth == 1 || depth * depth * depth > layout.tp))
        continue;
      layout.depth = depth;
      layouts.push_back(layout);
      if (!pins.sp && !hasGrid(scheme) && layout.tp > 1 && program.sequence > 1)
        layouts.emplace_back(layout).sp = true;
    }
  }
}

/// The orders that differ in which devices share a node. The tensor axis keeps
/// the fastest links.
static std::vector<AxisOrder>
listOrders(const Layout &layout, const Cluster &cluster, const Pins &pins) {
  if (pins.order || layout.devices() <= cluster.devicesPerNode)
    return {layout.order};
  std::vector<AxisOrder> orders;
  std::set<std::array<int64_t, 4>> seen;
  AxisOrder order = layout.order;
  do {
    std::array<int64_t, 4> inNode{};
    int64_t room = cluster.devicesPerNode;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      inNode[static_cast<size_t>(*axis)] = std::min(room, layout.sizeOf(*axis));
      room = std::max<int64_t>(room / layout.sizeOf(*axis), 1);
    }
    if (seen.insert(inNode).second)
      orders.push_back(order);
  } while (std::next_permutation(order.begin(), order.end() - 1));
  return orders;
}

std::vector<Layout> listLayouts(const Program &program, const Cluster &cluster,
                                const Pins &pins, int64_t used) {
  std::vector<Layout> layouts;
  const Layout first = layoutOf(pins);
  int64_t layers = program.layers();
  for (int64_t dp : divisorsOf(std::gcd(used, program.batch), pins.dp))
    for (int64_t cp : divisorsOf(used / dp, pins.cp))
      for (int64_t pp : divisorsOf(used / dp / cp, pins.pp)) {
        Layout layout = first;
        layout.dp = dp;
        layout.cp = cp;
        layout.pp = pp;
        layout.tp = used / dp / cp / pp;
        layout.idle = cluster.devices - used;
        if (layout.parts() > layers || (pp == 1 && layout.chunks > 1) ||
            dp % layout.replicas != 0 || dp % layout.ep != 0 ||
            cp > std::max<int64_t>(program.sequence, 1) ||
            pins.tp.value_or(layout.tp) != layout.tp)
          continue;
        std::vector<int64_t> micros =
            divisorsOf(program.batch / dp, pins.micro);
        for (const AxisOrder &order : listOrders(layout, cluster, pins))
          for (int64_t micro : micros) {
            layout.order = order;
            layout.micro = micro;
            if (program.batch / dp / micro <= kMostMicroBatches)
              addSchemes(layout, program, pins, layouts);
          }
      }
  return layouts;
}

Layout leastCutLayout(const Program &program) {
  return {
      .dp = program.ep, .micro = program.batch / program.ep, .ep = program.ep};
}

bool cardsRivalNodeLinks(const Cluster &cluster) {
  return cluster.devices > cluster.devicesPerNode &&
         cluster.network.bytesPerSecond >= cluster.nodeLink.bytesPerSecond / 2;
}

bool givesEachPinEffect(const Layout &layout, const Pins &pins,
                        int64_t layers) {
  bool isIdleSchedule =
      pins.schedule && pins.schedule != ScheduleKind::OneFOneB &&
      (layout.pp == 1 ||
       (pins.schedule == ScheduleKind::Interleaved && 2 * layout.pp > layers));
  return !(pins.sp == true && layout.tp == 1) && !isIdleSchedule &&
         !(pins.zero > 0 && layout.dp * layout.cp == layout.replicas);
}

std::vector<int64_t> listDeviceCounts(const Program &program,
                                      const Cluster &cluster,
                                      const Pins &pins) {
  constexpr int64_t kLargestSmallCluster = 32;
  int64_t devices = cluster.devices;
  if (pins.idle)
    return {devices - *pins.idle};
  std::vector<int64_t> counts = divisorsOf(devices);
  for (int64_t count = 1; count < devices;
       count = devices <= kLargestSmallCluster ? count + 1 : 2 * count) {
    counts.push_back(count);
    if (!std::has_single_bit(static_cast<uint64_t>(devices)) &&
        3 * count < devices)
      counts.push_back(3 * count);
  }
  // As many replicas as divide the batch, each of a power of two.
  for (int64_t odd : divisorsOf(program.batch))
    if (odd % 2 == 1 && odd < devices)
      counts.push_back(odd * static_cast<int64_t>(std::bit_floor(
                                 static_cast<uint64_t>(devices / odd))));
  if (devices > cluster.devicesPerNode)
    counts.push_back(devices - devices % cluster.devicesPerNode);
  std::ranges::sort(counts, std::greater());
  counts.erase(std::ranges::unique(counts).begin(), counts.end());
  return counts;
}

/// The pinned value, or else all of `open`.
template <typename Value>
static std::vector<Value> valuesOf(const std::optional<Value> &pin,
                                   const std::vector<Value> &open) {
  return pin ? std::vector{*pin} : open;
}

std::vector<std::pair<ScheduleKind, int64_t>>
listSchedules(const Program &program, const Layout &layout, const Pins &pins) {
  using enum ScheduleKind;
  std::vector<ScheduleKind> kinds = {OneFOneB};
  if (layout.pp > 1 && program.train)
    kinds = {OneFOneB, GPipe, ZeroBubble};
  if (layout.pp > 1 && pins.chunks != 1)
    kinds.push_back(Interleaved);
  // The fewest chunks for each size of the largest, and the most of all.
  std::vector<int64_t> counts;
  int64_t layers = program.layers(),
          most = layout.pp == 1 ? 1 : layers / layout.pp;
  auto largest = [&](int64_t chunks) {
    return ceilDiv(layers, layout.pp * chunks);
  };
  for (int64_t chunks = 2; chunks <= most; ++chunks)
    if (chunks == most || largest(chunks) < largest(chunks - 1))
      counts.push_back(chunks);
  if (counts.empty() && pins.schedule)
    counts = {1};

  std::vector<std::pair<ScheduleKind, int64_t>> schedules;
  for (ScheduleKind kind : valuesOf(pins.schedule, kinds))
    for (int64_t chunks :
         valuesOf(pins.chunks,
                  kind == Interleaved ? counts : std::vector<int64_t>{1}))
      schedules.emplace_back(kind, chunks);
  return schedules;
}

/// ZeRO may split over all replicas, or over those that share a node.
std::vector<std::pair<int64_t, int64_t>> listZeroStages(const Program &program,
                                                        const Cluster &cluster,
                                                        const Layout &layout,
                                                        const Pins &pins) {
  std::vector<int64_t> stages = {0}, replicas = {1};
  if (layout.dp * layout.cp > 1)
    stages = program.train ? std::vector<int64_t>{0, 1, 2, 3}
                           : std::vector<int64_t>{0, 3};
  int64_t perNode = cluster.devicesPerNode,
          nodes = layout.devicesPerStage() / perNode;
  if (nodes > 1 && layout.devicesPerStage() % perNode == 0 &&
      layout.dp % nodes == 0 && layout.tp < perNode)
    replicas.push_back(nodes);
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (int64_t zero : valuesOf(pins.zero, stages))
    for (int64_t copies : valuesOf(pins.replicas, replicas))
      if ((zero > 0 || copies == 1) &&
          nest(std::max<int64_t>(layout.dp / copies, 1), layout.ep))
        pairs.emplace_back(zero, copies);
  return pairs;
}

std::vector<Recompute> listRecomputations(const Program &program,
                                          const Pins &pins) {
  using enum Recompute;
  if (pins.kept > 0)
    return valuesOf(pins.recompute, {Selective, Full});
  return valuesOf(pins.recompute, program.train
                                      ? std::vector{None, Selective, Full}
                                      : std::vector{None});
}

} // namespace kerf::planner
