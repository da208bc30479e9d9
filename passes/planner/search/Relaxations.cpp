#include "passes/planner/search/Relaxations.h"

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
    : program(program), cluster(cluster), pins(pins), placements(placements) {
  rowSeconds[{.micro = program.batch / program.ep}] =
      place({.micro = program.batch / program.ep});
}

Relaxations::Size Relaxations::sizeOf(const Layout &layout) const {
  // Where cards rival the links inside a node, a group that is spread over more
  // nodes than it need be may be the faster for it.
  int64_t span = layout.tp * layout.cp, perNode = cluster.devicesPerNode;
  if ((layout.order != Layout().order ||
       (perNode % span != 0 && span % perNode != 0)) &&
      cluster.network.bytesPerSecond >= cluster.nodeLink.bytesPerSecond / 2)
    return {.micro = layout.micro};
  // In another order, `ep` may have faster links than `cp` leaves it.
  if (layout.ep > 1 && layout.cp > 1 && layout.order != Layout().order) {
    Layout uncut = layout;
    uncut.cp = 1;
    return sizeOf(uncut);
  }
  if (layout.tp == 1)
    return {.cp = layout.cp, .micro = layout.micro};
  return {hasGrid(layout.scheme) || pins.scheme ? layout.scheme : Scheme::Auto,
          layout.tp, layout.depth, layout.cp, layout.micro};
}

Relaxations::Size Relaxations::wholeBatchOf(Size size) const {
  size.cp = 1;
  size.micro = program.batch / program.ep;
  return size;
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
    size.micro = program.batch / program.ep;
  }
  if (size.tp == 1)
    size.scheme = Scheme::OneD;
  return size;
}

LeastTimes Relaxations::place(const Size &size) {
  bool maySplit = size.tp > 1 && !hasGrid(size.scheme) &&
                  pins.sp.value_or(program.sequence > 1);
  PriceList prices(program, cluster,
                   {.dp = program.ep,
                    .tp = size.tp,
                    .cp = size.cp,
                    .micro = size.micro,
                    .scheme = size.scheme,
                    .depth = size.depth,
                    .sp = maySplit,
                    .ep = program.ep});
  LeastTimes least =
      placements
          .of(prices, maySplit && !pins.sp ? Leeway::Sequence : Leeway::None)
          .least;
  return least * (real(size.tp * size.cp) / real(size.micro));
}

double Relaxations::leastStepSeconds(int64_t devices) const {
  return rowSeconds.at({.micro = program.batch / program.ep}).seconds *
         real(program.batch) / real(devices);
}

const LeastTimes &Relaxations::nearestKnown(Size size) const {
  auto known = rowSeconds.find(size);
  while (known == rowSeconds.end())
    known = rowSeconds.find(size = parentOf(size));
  return known->second;
}

LeastTimes Relaxations::leastTimes(const Layout &layout) const {
  Size size = sizeOf(layout);
  return std::max(nearestKnown(size), nearestKnown(wholeBatchOf(size))) *
         (real(layout.micro) / real(layout.tp * layout.cp));
}

bool Relaxations::refine(const Layout &layout) {
  Size size = sizeOf(layout);
  return refine(wholeBatchOf(size), layout.tp) || refine(size, layout.tp);
}

bool Relaxations::refine(Size size, int64_t tp) {
  if (rowSeconds.contains(size))
    return false;
  while (!rowSeconds.contains(parentOf(size)))
    size = parentOf(size);
  LeastTimes &least = rowSeconds[size] = rowSeconds.at(parentOf(size));
  if (!program.mesh.empty() && size.tp > 1 && size.tp != tp)
    return true;
  // A model that mixes rows may take across replicas what it cannot in time.
  if (LeastTimes placed = place(size); std::isfinite(placed.seconds))
    least = placed;
  return true;
}

} // namespace kerf::planner
