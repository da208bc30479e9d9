// Every sharding of a tensor on a few digits, in small integers, and the steps
// between them.

#ifndef KERF_DIALECTS_LAYOUT_SHARDINGGRAPH_H
#define KERF_DIALECTS_LAYOUT_SHARDINGGRAPH_H

#include "dialects/layout/Reshard.h"

#include <array>
#include <functional>

namespace kerf {

class ShardingGraph {
public:
  /// A bit for each digit.
  using Set = uint16_t;
  /// Digits in an order, by its number. 0 is the empty one.
  using Run = uint16_t;

  struct Node {
    /// The `graph` dialect has no higher rank.
    std::array<Run, 8> dims{};
    Set partial = 0;
    Combiner combiner = Combiner::Sum;

    bool operator==(const Node &) const = default;
  };

  struct Edge {
    ReshardStep::Kind kind = ReshardStep::Kind::Slice;
    Node target;
    /// Not for a permute, whose two ends tell what it moves.
    Run moved = 0;
    int fromDim = -1, toDim = -1;
    /// Elements, times the product of the digits: a whole number, so that ties
    /// are exact.
    double sent = 0;
  };

  /// For sorted `digits`. No collective crosses a digit of the `still` axis, if
  /// one is named.
  ShardingGraph(const Shape &shape, const Axes &digits, AxisName still);

  Node nodeOf(const Sharding &sharding) const;
  ReshardStep stepOf(const Node &source, const Edge &edge) const;
  int64_t elementsAt(const Node &node) const;

  /// Only the edges that make partial depend on the `goal`.
  void forEachEdge(const Node &source, const Node &goal,
                   const std::function<void(const Edge &)> &visit) const;

  /// At most the `sent` of any path.
  double leastSent(const Node &source, const Node &goal) const;

private:
  struct RunFacts {
    Axes axes;
    /// The bit of each of those, and all together.
    std::vector<Set> bits;
    Set set = 0;
    int64_t size = 1;
    /// Each way to write it as a head and a tail that is not empty.
    std::vector<std::pair<Run, Run>> splits;
  };

  /// What the runs do to a dimension of one size. Each is indexed by a run.
  struct DimFacts {
    std::vector<int64_t> chunks;
    std::vector<bool> isPadded;
    /// The tails that one step can add, or take away, and the run that is left.
    std::vector<std::vector<std::pair<Run, Run>>> longer, shorter;
    /// The runs that a permute can put in its place.
    std::vector<std::vector<Run>> alike;
  };

  void listRuns();
  DimFacts describeDim(int64_t size) const;
  Run runOf(const Axes &axes) const;
  Set usedBy(const Node &node) const;
  /// Whether the digits of `added` are free to join those in use.
  bool canAdd(Set added, Set used) const;
  void forEachPermute(const Node &source, Node &target, size_t dim, Set used,
                      const std::function<void()> &visit) const;
  std::pair<Axes, Axes> ordersOf(const Node &source, const Node &target) const;

  Axes digits;
  double devices, smallestDigit;
  /// The digits that no collective crosses, and those that no permute moves.
  Set stillSet = 0, fixedSet = 0;
  std::vector<RunFacts> runs;
  /// For each set: its digits in their order, and all that overlap them.
  std::vector<Run> sorted;
  std::vector<Set> overlapping;
  std::vector<DimFacts> sizes;
  /// For each dimension, its entry in `sizes`.
  std::vector<size_t> dims;
};

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_SHARDINGGRAPH_H
