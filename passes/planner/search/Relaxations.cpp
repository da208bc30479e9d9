#include "passes/planner/search/Relaxations.h"
#include "passes/planner/search/Layouts.h"

#include <algorithm>
#include <cmath>

namespace kerf::planner {

static int64_t leastPrimeOf(int64_t number) {
  for (int64_t prime = 2; prime * prime <= number; ++prime)
    if (number % prime == 0)
      return prime;
  return number;
}

Relaxations::Relaxations(const Program &program, const Cluster &cluster,
                         const Pins &pins, Placements &placements)
    : program(program), cluster(cluster), pins(pins), placements(placements),
      whole(leastCutLayout(program)) {
  Node &root = nodeOf({.micro = whole.micro});
  place(root, 1);
  leastRowSeconds = root.rowSeconds.value_or(RowSeconds()).least.seconds;
  // Any number of micro-batches is a multiple of a prime.
  for (int64_t count : divisorsOf(whole.micro)) {
    if (stepsThroughBatch || count == 1 || leastPrimeOf(count) < count)
      continue;
    Layout stepping = whole;
    stepping.micro /= count;
    stepsThroughBatch = std::isfinite(
        placements.of(PriceList(program, cluster, stepping)).least.seconds);
  }
}

bool Relaxations::isImpossible(const Layout &layout) const {
  return !stepsThroughBatch && layout.dp * layout.micro < program.batch;
}

bool Relaxations::areAlike(const Layout &one, const Layout &other) const {
  return std::tie(one.dp, one.cp, one.tp, one.pp, one.order) ==
             std::tie(other.dp, other.cp, other.tp, other.pp, other.order) &&
         sizeOf(one) == sizeOf(other);
}

Relaxations::Size Relaxations::sizeOf(const Layout &layout) const {

  if ((layout.order != Layout().order ||
       !nest(layout.tp * layout.cp, cluster.devicesPerNode)) &&
      cardsRivalNodeLinks(cluster))
    return {.micro = layout.micro};
  // After `cp` in the order, `ep` has faster links than `cp` would leave it.
  if (layout.ep > 1 && layout.cp > 1 &&
      std::ranges::find(layout.order, Axis::Data) >
          std::ranges::find(layout.order, Axis::Context)) {
    Layout uncut = layout;
    uncut.cp = 1;
    return sizeOf(uncut);
  }
  if (layout.tp == 1)
    return {.cp = layout.cp, .micro = layout.micro};
  return {hasGrid(layout.scheme) || pins.scheme ? layout.scheme : Scheme::Auto,
          layout.tp, layout.depth, layout.cp, layout.micro};
}

Relaxations::Size Relaxations::parentOf(Size size) const {
  if (size.cp > 1 || size.depth > 1) {
    int64_t &shared = size.cp > 1 ? size.cp : size.depth;
    int64_t prime = leastPrimeOf(shared);
    size.tp /= size.cp > 1 ? 1 : prime;
    shared /= prime;
    if (size.micro % prime == 0)
      size.micro /= prime;
    if (size.scheme == Scheme::TwoAndAHalfD && size.depth == 1)
      size.scheme = Scheme::TwoD;
  } else if (size.tp > 1) {
    // A model's pins are for one size of the tensor axis.
    int64_t prime = leastPrimeOf(size.tp);
    size.tp /= !program.mesh.empty()           ? size.tp
               : size.scheme == Scheme::ThreeD ? prime * prime * prime
               : hasGrid(size.scheme)          ? prime * prime
                                               : prime;
  } else {
    size.micro = whole.micro;
  }
  if (size.tp == 1)
    size.scheme = Scheme::OneD;
  return size;
}

Relaxations::Node &Relaxations::nodeOf(const Size &size) {
  auto [entry, isNew] = nodes.try_emplace(size);
  Node &node = entry->second;
  if (isNew) {
    node.size = size;

    if (Size parent = parentOf(size); parent != size)
      node.parent = &nodeOf(parent);
  }
  return node;
}

std::array<Relaxations::Node *, 2> Relaxations::nodesOf(const Layout &layout) {
  Size size = sizeOf(layout);
  if (!stepsThroughBatch)
    size.micro = whole.micro;
  Size alone{size.scheme == Scheme::TwoAndAHalfD ? Scheme::TwoD : size.scheme,
             size.tp / size.depth, 1, 1, whole.micro};
  return {&nodeOf(alone.tp == 1 ? Size{.micro = whole.micro} : alone),
          &nodeOf(size)};
}

void Relaxations::place(Node &node, int64_t tp) {
  node.rowSeconds = node.parent ? node.parent->rowSeconds : RowSeconds();
  const Size &size = node.size;
  // No size is without the experts' all-to-alls, which another mesh may make
  // quicker.
  if ((!program.mesh.empty() && size.tp > 1 && size.tp != tp) ||
      (program.ep > 1 && cardsRivalNodeLinks(cluster)))
    return;
  Layout layout = whole;
  layout.scheme = size.scheme;
  layout.tp = size.tp;
  layout.depth = size.depth;
  layout.cp = size.cp;
  layout.micro = size.micro;
  layout.sp = size.tp > 1 && !hasGrid(size.scheme) &&
              pins.sp.value_or(program.sequence > 1);
  const Placement &placement = placements.boundOf(
      PriceList(program, cluster, layout), layout.sp && !pins.sp);
  // A model that mixes rows may take across replicas what it cannot in time.
  if (!std::isfinite(placement.least.seconds))
    return;
  double scale = real(size.tp * size.cp) / real(size.micro);
  node.rowSeconds = {placement.blocking * scale, placement.least * scale};
  if (size.scheme == Scheme::ThreeD && size.cp == 1 &&
      size.micro == whole.micro && placement.overlap == 0)
    node.weightSeconds = placement.leastWeightSeconds();
}

double Relaxations::leastStepSeconds(int64_t devices) const {
  return leastRowSeconds * real(program.batch) / real(devices);
}

LeastTimes Relaxations::timesOf(const Layout &layout,
                                LeastTimes RowSeconds::*kind) {
  double rows = real(layout.micro) / real(layout.tp * layout.cp);
  auto timesAt = [&](const Node *node) {
    double weightSeconds =
        node->weightSeconds * (1 - rows * real(layout.tp) / real(whole.micro));
    while (!node->rowSeconds)
      node = node->parent;
    LeastTimes least = ((*node->rowSeconds).*kind) * rows;
    least.seconds += weightSeconds;
    return least;
  };
  auto [alone, own] = nodesOf(layout);
  LeastTimes one = timesAt(alone), other = timesAt(own);
  return {std::max(one.seconds, other.seconds),
          std::max(one.layerSeconds, other.layerSeconds)};
}

bool Relaxations::refine(const Layout &layout) {
  for (Node *node : nodesOf(layout))
    if (!node->rowSeconds) {
      while (!node->parent->rowSeconds)
        node = node->parent;
      place(*node, layout.tp);
      return true;
    }
  return false;
}

} // namespace kerf::planner
