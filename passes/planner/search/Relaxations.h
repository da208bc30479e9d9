// A lower bound on one micro-batch's time, from placements at smaller sizes.
//
// One device can do the work of k in at most k times as long, and needs no more
// communication for it. So the device-seconds that a row takes can only grow as
// the tensor axis or the context axis is multiplied, or the micro-batch
// divided. And devices that share rows by `cp` or `depth` are no faster than
// devices with as much work in rows of their own. One placement at a small size
// thus bounds all the layouts beyond it, and most sizes are never placed at
// all.

#ifndef KERF_PASSES_PLANNER_SEARCH_RELAXATIONS_H
#define KERF_PASSES_PLANNER_SEARCH_RELAXATIONS_H

#include "passes/planner/search/Placements.h"

namespace kerf::planner {

class Relaxations {
public:
  Relaxations(const Program &program, const Cluster &cluster, const Pins &pins,
              Placements &placements);

  /// Whether it has several micro-batches, though the model mixes rows.
  bool isImpossible(const Layout &layout) const;
  /// Whether two layouts have the same bounds until they are placed.
  bool areAlike(const Layout &one, const Layout &other) const;
  /// Of a step under any layout on so many devices.
  double leastStepSeconds(int64_t devices) const;
  /// From the sizes placed so far.
  LeastTimes leastTimes(const Layout &layout) {
    return timesOf(layout, &RowSeconds::least);
  }
  /// Likewise, as in `Placement::blocking`.
  LeastTimes blockingTimes(const Layout &layout) {
    return timesOf(layout, &RowSeconds::blocking);
  }
  /// Places the smallest size that bears on the layout and has not been placed.
  /// Says whether there was one.
  bool refine(const Layout &layout);

private:
  /// It stands for any number of replicas and stages, and any order of the
  /// axes. One size with `auto` and `sp` stands for `1d` and for no `sp` too.
  struct Size {
    Scheme scheme = Scheme::OneD;
    int64_t tp = 1, depth = 1, cp = 1, micro = 1;

    auto operator<=>(const Size &) const = default;
  };
  struct RowSeconds {
    LeastTimes blocking, least;
  };
  struct Node {
    Size size;
    /// One whose rows take no more device-seconds.
    Node *parent = nullptr;
    /// The device-seconds of a row, once it is placed.
    std::optional<RowSeconds> rowSeconds;
    /// For 3D on the whole batch: what each micro-batch pays to move weights.
    double weightSeconds = 0;
  };
  Size sizeOf(const Layout &layout) const;
  Size parentOf(Size size) const;
  Node &nodeOf(const Size &size);
  /// That of the tensor axis alone, on the whole batch, which every micro-batch
  /// shares; and its own.
  std::array<Node *, 2> nodesOf(const Layout &layout);
  void place(Node &node, int64_t tp);
  LeastTimes timesOf(const Layout &layout, LeastTimes RowSeconds::*kind);

  const Program &program;
  const Cluster &cluster;
  const Pins &pins;
  Placements &placements;
  Layout whole;
  std::map<Size, Node> nodes;
  double leastRowSeconds = 0;
  bool stepsThroughBatch = false;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_RELAXATIONS_H
