#include "dialects/layout/ShardingGraph.h"
#include "dialects/layout/Cuts.h"

#include <algorithm>
#include <map>

namespace kerf {

using Kind = ReshardStep::Kind;

//===----------------------------------------------------------------------===//
// Tables
//===----------------------------------------------------------------------===//

ShardingGraph::ShardingGraph(const Shape &shape, const Axes &digits,
                             AxisName still)
    : digits(digits), devices(real(sizeOf(digits))), smallestDigit(devices),
      sorted(size_t{1} << digits.size()), overlapping(sorted.size()) {
  for (size_t i = 0; i < digits.size(); ++i) {
    smallestDigit = std::min(smallestDigit, real(digits[i].size));
    Set bit = 1 << i, others = 0;
    for (size_t j = 0; j < digits.size(); ++j)
      if (j != i && digits[i].overlaps(digits[j]))
        others |= 1 << j;
    for (Set set = 0; set < bit; ++set)
      overlapping[set | bit] = overlapping[set] | others;
    if (digits[i].axis == still)
      stillSet |= bit;
    if (digits[i].axis == still || digits[i].axis == kContextAxis || others)
      fixedSet |= bit;
  }
  listRuns();
  for (auto size = shape.begin(); size != shape.end(); ++size) {
    auto first = std::ranges::find(shape, *size);
    dims.push_back(first == size ? sizes.size() : dims[first - shape.begin()]);
    if (first == size)
      sizes.push_back(describeDim(*size));
  }
}

void ShardingGraph::listRuns() {
  // Shorter runs come first, so the tails of a new one are known.
  std::map<std::pair<Run, size_t>, Run> extended;
  runs.emplace_back();
  for (size_t head = 0; head < runs.size(); ++head)
    for (size_t i = 0; i < digits.size(); ++i) {
      if (!canAdd(1 << i, runs[head].set))
        continue;
      auto number = static_cast<Run>(runs.size());
      extended[{head, i}] = number;
      RunFacts run = runs[head];
      run.axes.push_back(digits[i]);
      run.set |= run.bits.emplace_back(1 << i);
      run.size *= digits[i].size;
      run.splits.emplace_back(head, 0);
      for (auto &split : run.splits)
        split.second = extended.at({split.second, i});
      if (!sorted[run.set])
        sorted[run.set] = number;
      runs.push_back(std::move(run));
    }
}

ShardingGraph::DimFacts ShardingGraph::describeDim(int64_t size) const {
  DimFacts dim;
  dim.longer.resize(runs.size());
  dim.shorter.resize(runs.size());
  dim.alike.resize(runs.size());
  std::vector<Cuts> cuts;
  // Runs are alike if they cut alike, with each fixed digit at the same place.
  using Places = std::vector<std::pair<Set, int64_t>>;
  std::map<std::pair<Cuts, Places>, std::vector<Run>> families;
  for (size_t run = 0; run < runs.size(); ++run) {
    dim.chunks.push_back(ceilDiv(size, runs[run].size));
    dim.isPadded.push_back(size % runs[run].size != 0);
    cuts.emplace_back(size, join(runs[run].axes));
    Places places;
    for (auto [head, tail] : runs[run].splits) {
      if (cuts[head].then(runs[tail].axes) == cuts[run]) {
        dim.longer[head].emplace_back(tail, run);
        dim.shorter[run].emplace_back(tail, head);
      }
      Set fixed = runs[tail].set & fixedSet;
      if (!places.empty() && places.back().first == fixed)
        places.pop_back();
      if (fixed)
        places.emplace_back(fixed, runs[head].size);
    }
    families[{cuts[run], places}].push_back(run);
  }
  for (const auto &[key, family] : families)
    for (Run run : family)
      dim.alike[run] = family;
  return dim;
}

bool ShardingGraph::canAdd(Set added, Set used) const {
  return ((added | overlapping[added]) & used) == 0;
}

ShardingGraph::Set ShardingGraph::usedBy(const Node &node) const {
  Set used = node.partial;
  for (Run run : node.dims)
    used |= runs[run].set;
  return used;
}

int64_t ShardingGraph::elementsAt(const Node &node) const {
  int64_t elements = 1;
  for (size_t dim = 0; dim < dims.size(); ++dim)
    elements *= sizes[dims[dim]].chunks[node.dims[dim]];
  return elements;
}

//===----------------------------------------------------------------------===//
// Edges
//===----------------------------------------------------------------------===//

void ShardingGraph::forEachEdge(
    const Node &source, const Node &goal,
    const std::function<void(const Edge &)> &visit) const {
  Set used = usedBy(source);
  int64_t elements = elementsAt(source);
  auto offer = [&](Kind kind, Node target, Run moved, int from, int to) {
    if (!target.partial)
      target.combiner = Combiner::Sum;
    if (kind == Kind::Slice || kind == Kind::MakePartial)
      return visit({kind, target, moved, from, to, 0});
    if (runs[moved].set & stillSet)
      return;
    // Each of the other ranks gets one share, or in an all-reduce two.
    double ranks = real(runs[moved].size), share = real(elements) * devices;
    if (kind == Kind::AllReduce) {
      share = 2 * share / ranks;
    } else if (to >= 0) {
      const std::vector<int64_t> &chunks = sizes[dims[to]].chunks;
      share =
          share / real(chunks[source.dims[to]]) * real(chunks[target.dims[to]]);
    }
    visit({kind, target, moved, from, to, share * (ranks - 1)});
  };

  for (int dim = 0; dim < std::ssize(dims); ++dim) {
    const DimFacts &facts = sizes[dims[dim]];
    Node target = source;
    for (auto [tail, run] : facts.longer[source.dims[dim]]) {
      Set added = runs[tail].set;
      target.dims[dim] = run;
      target.partial = source.partial & ~added;
      if (canAdd(added, used))
        offer(Kind::Slice, target, tail, -1, dim);
      else if ((added & source.partial) == added)
        offer(Kind::ReduceScatter, target, tail, -1, dim);
    }
    target.partial = source.partial;
    for (auto [tail, run] : facts.shorter[source.dims[dim]]) {
      target.dims[dim] = run;
      offer(Kind::AllGather, target, tail, dim, -1);
      for (int to = 0; to < std::ssize(dims); ++to)
        for (auto [added, longer] : sizes[dims[to]].longer[source.dims[to]])
          if (added == tail) {
            Node exchanged = target;
            exchanged.dims[to] = longer;
            offer(Kind::AllToAll, exchanged, tail, dim, to);
          }
    }
  }

  bool makesPartial =
      goal.partial && (!source.partial || source.combiner == goal.combiner);
  for (size_t set = 1; set < sorted.size(); ++set) {
    Node target = source;
    target.partial ^= set;
    if ((set & source.partial) == set) {
      offer(Kind::AllReduce, target, sorted[set], -1, -1);
    } else if (makesPartial && sorted[set] && canAdd(set, used)) {
      target.combiner = goal.combiner;
      offer(Kind::MakePartial, target, sorted[set], -1, -1);
    }
  }

  Edge permute{Kind::Permute, source, 0, -1, -1, real(elements) * devices};
  forEachPermute(source, permute.target, 0, 0, [&] { visit(permute); });
}

void ShardingGraph::forEachPermute(const Node &source, Node &target, size_t dim,
                                   Set used,
                                   const std::function<void()> &visit) const {
  if (dim < dims.size()) {
    for (Run run : sizes[dims[dim]].alike[source.dims[dim]])
      if (!(runs[run].set & used)) {
        target.dims[dim] = run;
        forEachPermute(source, target, dim + 1, used | runs[run].set, visit);
      }
    return;
  }
  if (!source.partial)
    return visit();
  for (size_t set = 1; set < sorted.size(); ++set)
    if (!(set & used) && !((set ^ source.partial) & fixedSet) &&
        runs[sorted[set]].size == runs[sorted[source.partial]].size) {
      target.partial = set;
      visit();
    }
}

double ShardingGraph::leastSent(const Node &source, const Node &goal) const {
  double wanted = real(elementsAt(goal)) * devices;
  // A reduction or a permute sends at least as much as it leaves, and a piece
  // grows by no more than a device sends.
  if (source.partial & ~goal.partial)
    return wanted;
  bool isLocal = true, isDisjoint = false, isPadded = false;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    const DimFacts &facts = sizes[dims[dim]];
    const std::vector<Set> &have = runs[source.dims[dim]].bits,
                           &want = runs[goal.dims[dim]].bits;
    auto [extra, next] = std::ranges::mismatch(have, want);
    isLocal &= extra == have.end();
    isDisjoint |= extra != have.end() && next != want.end() &&
                  !((*extra | *next) & fixedSet) &&
                  !facts.isPadded[source.dims[dim]];
    isPadded |= facts.isPadded[goal.dims[dim]];
  }
  if (isLocal)
    return 0;
  // Some device has nothing of what it is to have.
  if (isDisjoint && !isPadded)
    return wanted;
  // The last collective, over P ranks, sends at least (P-1)/P of its result.
  return wanted -
         std::min(real(elementsAt(source)) * devices, wanted / smallestDigit);
}

//===----------------------------------------------------------------------===//
// To and from shardings
//===----------------------------------------------------------------------===//

ShardingGraph::Run ShardingGraph::runOf(const Axes &axes) const {
  return std::ranges::find(runs, axes, &RunFacts::axes) - runs.begin();
}

ShardingGraph::Node ShardingGraph::nodeOf(const Sharding &sharding) const {
  Node node;
  for (size_t dim = 0; dim < dims.size(); ++dim)
    node.dims.at(dim) = runOf(sharding.dims[dim]);
  node.partial = runs[runOf(sharding.partial)].set;
  if (node.partial)
    node.combiner = sharding.combiner;
  return node;
}

/// Both ends of a permute list all digits: those of each dimension, the partial
/// ones and the free ones. A digit with one place in both lists does not move.
std::pair<Axes, Axes> ShardingGraph::ordersOf(const Node &source,
                                              const Node &target) const {
  auto list = [&](const Node &node, const Node &other) {
    std::vector<std::pair<AxisPart, int64_t>> places;
    int64_t place = 1;
    auto append = [&](Run run) {
      for (const AxisPart &digit : runs[run].axes)
        places.emplace_back(digit, place *= digit.size);
    };
    std::ranges::for_each(node.dims, append);
    append(sorted[node.partial & ~other.partial]);
    append(sorted[usedBy(other) & ~usedBy(node)]);
    return places;
  };
  auto moving = [&](const Node &node, const Node &other) {
    Axes axes;
    auto others = list(other, node);
    for (const auto &place : list(node, other))
      if (!std::ranges::count(others, place))
        axes.push_back(place.first);
    return join(axes);
  };
  return {moving(source, target), moving(target, source)};
}

ReshardStep ShardingGraph::stepOf(const Node &source, const Edge &edge) const {
  Sharding result{
      {}, runs[sorted[edge.target.partial]].axes, edge.target.combiner};
  for (size_t dim = 0; dim < dims.size(); ++dim)
    result.dims.push_back(runs[edge.target.dims[dim]].axes);
  ReshardStep step{edge.kind,  join(runs[edge.moved].axes), edge.fromDim,
                   edge.toDim, std::move(result),           {}};
  if (edge.kind == Kind::Permute)
    std::tie(step.axes, step.permuted) = ordersOf(source, edge.target);
  return step;
}

} // namespace kerf
