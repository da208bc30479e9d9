#include "dialects/layout/ReshardSearch.h"
#include "dialects/layout/ShardingGraph.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <queue>
#include <unordered_map>

namespace kerf {
namespace {

using Node = ShardingGraph::Node;
using Edge = ShardingGraph::Edge;

struct Cost {
  double sent = 0;
  int steps = 0;
  /// Of all the steps' operands.
  int64_t elements = 0;

  auto operator<=>(const Cost &) const = default;
};

struct HashNode {
  size_t operator()(const Node &node) const {
    size_t hash = node.partial;
    for (ShardingGraph::Run run : node.dims)
      hash = hash * 331 + run;
    return hash;
  }
};

/// One way to reach a node.
struct Path {
  Cost cost;
  Edge last;
  /// The path that it continues.
  size_t before = 0;
};

/// A*, which drops each path that cannot beat one that has arrived.
std::optional<std::vector<ReshardStep>>
findPath(const ShardingGraph &graph, const Node &start, const Node &goal) {
  std::vector<Path> paths = {{{}, {.target = start}}};
  std::unordered_map<Node, size_t, HashNode> best = {{start, 0}};
  using Entry = std::pair<Cost, size_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> open;
  open.emplace(Cost(), 0);
  Cost limit{std::numeric_limits<double>::infinity()};
  while (!open.empty() && open.top().first < limit) {
    size_t at = open.top().second;
    open.pop();
    Node node = paths[at].last.target;
    if (best[node] != at)
      continue;
    Cost spent = paths[at].cost;
    spent.elements += graph.elementsAt(node);
    graph.forEachEdge(node, goal, [&](const Edge &edge) {
      Cost cost{spent.sent + edge.sent, spent.steps + 1, spent.elements},
          bound = cost;
      if (cost >= limit)
        return;
      if (edge.target == goal)
        limit = cost;
      else if (bound = {cost.sent + graph.leastSent(edge.target, goal),
                        cost.steps + 1,
                        cost.elements + graph.elementsAt(edge.target)};
               bound >= limit)
        return;
      auto [known, isNew] = best.try_emplace(edge.target);
      if (!isNew && paths[known->second].cost <= cost)
        return;
      known->second = paths.size();
      open.emplace(bound, paths.size());
      paths.push_back({cost, edge, at});
    });
  }

  auto arrived = best.find(goal);
  if (arrived == best.end())
    return std::nullopt;
  std::vector<ReshardStep> steps;
  for (size_t at = arrived->second; at != 0; at = paths[at].before)
    steps.push_back(
        graph.stepOf(paths[paths[at].before].last.target, paths[at].last));
  std::ranges::reverse(steps);
  return steps;
}

/// A graph takes longer to make than most searches, and serves many.
const ShardingGraph &graphOf(const Shape &shape, const Axes &digits,
                             AxisName still) {
  constexpr size_t kMostRememberedGraphs = 256;
  thread_local std::map<std::tuple<Shape, Axes, AxisName>, ShardingGraph>
      graphs;
  std::tuple key(shape, digits, still);
  if (graphs.size() == kMostRememberedGraphs && !graphs.contains(key))
    graphs.clear();
  return graphs.try_emplace(std::move(key), shape, digits, still).first->second;
}

/// Where `micro` is: its dimension, or the rank if it is partial, and the size
/// of the digits before it. Only a collective that crosses it changes that.
std::optional<std::pair<size_t, int64_t>> placeOfMicro(const Sharding &at) {
  for (size_t dim = 0; dim < at.dims.size(); ++dim) {
    const Axes &axes = at.dims[dim];
    auto micro = std::ranges::find(axes, AxisName(kMicroAxis), &AxisPart::axis);
    if (micro != axes.end())
      return {{dim, sizeOf({axes.begin(), micro})}};
  }
  if (usesAxis(at.partial, kMicroAxis))
    return {{at.dims.size(), 1}};
  return std::nullopt;
}

} // namespace

Axes ReshardProblem::digits() const {
  Axes all;

  auto add = [&](const Axes &axes) {
    for (const AxisPart &digit : axes)
      if (std::ranges::find(all, digit) == all.end())
        all.push_back(digit);
  };
  for (const Sharding *sharding : {&from, &to}) {
    std::ranges::for_each(sharding->dims, add);
    add(sharding->partial);
  }
  return all;
}

std::vector<ReshardStep> searchReshard(const ReshardProblem &problem) {
  Axes digits = problem.digits();
  std::ranges::sort(digits);
  auto search = [&](AxisName still) {
    const ShardingGraph &graph = graphOf(problem.shape, digits, still);
    return findPath(graph, graph.nodeOf(problem.from),
                    graph.nodeOf(problem.to));
  };
  if (auto micro = placeOfMicro(problem.from);
      !micro || micro == placeOfMicro(problem.to))
    if (std::optional<std::vector<ReshardStep>> steps = search(kMicroAxis))
      return std::move(*steps);
  // Reducing, gathering and then slicing part by part always arrives.
  return search({}).value(); // NOLINT(bugprone-unchecked-optional-access)
}

} // namespace kerf
