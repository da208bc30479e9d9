// Lower bounds on a step's time and memory, in closed form. They rest on what
// each layer takes at the least, which is an even share of what it takes whole.

#ifndef KERF_PASSES_PLANNER_SEARCH_BOUNDS_H
#define KERF_PASSES_PLANNER_SEARCH_BOUNDS_H

#include "passes/planner/cost/Chain.h"
#include "passes/planner/search/Placements.h"

namespace kerf::planner {

/// The keys that trade time against memory without cutting any op differently.
struct Variant {
  double leastSeconds = 0;
  ScheduleKind schedule = ScheduleKind::OneFOneB;
  int64_t chunks = 1, zero = 0, replicas = 1;
  Recompute recompute = Recompute::None;

  Layout applyTo(Layout layout) const;
};

class Bounds {
public:
  Bounds(const Program &program, const Cluster &cluster, const Pins &pins,
         Placements &placements);

  /// For any variant, from the pipeline's shape alone.
  double roughSeconds(const Layout &layout, double microSeconds) const;
  /// Those of a layout that the pins allow and that may fit in `memoryBytes`,
  /// each with its bound.
  std::vector<Variant> listVariants(const Layout &layout, LeastTimes micro,
                                    int64_t memoryBytes);
  double leastBytes(const Layout &layout);

private:
  /// What an even share of the parameters costs under one ZeRO stage.
  struct State {
    int64_t zero = 0, replicas = 1;
    double bytes = 0;
    /// Of one layer's whole buckets.
    double transitBytes = 0;
    /// As in `BucketCost`.
    double gather = 0, scatter = 0, reduce = 0, update = 0, publish = 0;
    double scatterCompute = 0;
  };
  struct MeshCost {
    std::vector<State> states;
    std::vector<std::pair<ScheduleKind, int64_t>> schedules;
    /// Of the quickest message between stages.
    double sendSeconds = 0, sendSecondsPerByte = 0;
  };
  const MeshCost &costOf(const Layout &layout);
  double shareThatFits(const Layout &layout, const State &state,
                       double roomBytes, Recompute recompute) const;
  double shareKept(const Layout &layout, const State &state,
                   double roomBytes) const;
  double leastSeconds(const Layout &layout, const MeshCost &mesh,
                      const State &state, LeastTimes micro) const;

  const Program &program;
  const Cluster &cluster;
  const Pins &pins;
  int64_t layers;
  std::vector<Recompute> recomputations;
  /// By their element's bytes, and whether they are trained and banked.
  std::map<std::tuple<int64_t, bool, bool>, int64_t> parameterElements;
  /// The layers' share of those.
  double layerShare = 0;

  // For one row on one device.
  /// In all blocks, and in the least of the layers.
  ByPhase<double> modelSeconds, layerSeconds;
  /// The least share of a block's time that its forward pass takes.
  double forwardShare = 1;
  double boundaryBytes = 0, layerTemporaryBytes = 0;
  /// What the largest block that is no layer holds while it runs.
  double otherBytes = 0;
  /// For each way to recompute: what the layers save, what of that is for the
  /// weights phase, and what it adds to their time, if each is like the least.
  std::array<double, 3> savedBytes = {}, savedLongerBytes = {},
                        replaySeconds = {};

  std::map<std::tuple<int64_t, int64_t, int64_t, int64_t, AxisOrder>, MeshCost>
      meshes;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_BOUNDS_H
