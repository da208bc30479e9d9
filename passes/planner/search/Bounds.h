// Lower bounds on the time and memory of a layout's variants. Until its ops are
// placed, they rest on an even share of what the model takes whole.

#ifndef KERF_PASSES_PLANNER_SEARCH_BOUNDS_H
#define KERF_PASSES_PLANNER_SEARCH_BOUNDS_H

#include "passes/planner/search/Placements.h"
#include "passes/planner/search/StepBound.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace kerf::planner {

struct Limits {
  double seconds = 0;
  int64_t bytes = 0;
};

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
  /// Those of a layout that the pins allow and that may be within the limits,
  /// each with its bound.
  std::vector<Variant> listVariants(const Layout &layout, LeastTimes micro,
                                    Limits limits);
  /// The least of those bounds, or `limits.seconds` if there are none.
  double leastSeconds(const Layout &layout, LeastTimes micro, Limits limits);
  /// A closer bound, for one chain. It is infinite if the variant cannot fit.
  double leastSeconds(const Layout &layout, const Variant &variant,
                      const Chain &chain, int64_t memoryBytes);
  double leastBytes(const Layout &layout);

private:
  /// All the parameters that are held and reduced alike.
  struct Holding {
    double elements = 0;
    /// The least share of those that a layer has to itself, and that it reads
    /// in its backward pass.
    double layerShare = 1, rereadShare = 1;
  };
  struct MeshCost {
    std::vector<LeastState> states;
    std::vector<std::pair<ScheduleKind, int64_t>> schedules;
    /// Of the quickest message between stages.
    double sendSeconds = 0, sendSecondsPerByte = 0;
  };
  void addHoldings(const Chain &chain);
  LeastState stateOf(const PriceList &prices, const Layout &layout) const;
  const MeshCost &costOf(const Layout &layout);
  /// None if the cut is free.
  std::span<const Outline> outlinesOf(const Pipeline &pipeline);
  StepBound::Problem problemOf(const Layout &layout, const Variant &variant,
                               const MeshCost &mesh, const LeastState &state,
                               const LeastCosts &costs, LeastTimes micro,
                               int64_t memoryBytes) const;

  void forEachVariant(const Layout &layout, LeastTimes micro,
                      const Limits &limits,
                      llvm::function_ref<void(const Variant &)> visit);

  const Program &program;
  const Cluster &cluster;
  const Pins &pins;
  int64_t layers;
  std::vector<Recompute> recomputations;
  std::map<BucketKind, Holding> holdings;
  /// For one row on one device: by whether weights are deferred, and by
  /// `Recompute`.
  std::array<std::array<LeastCosts, 3>, 2> rowCosts;

  std::map<std::tuple<int64_t, int64_t, int64_t, int64_t, AxisOrder>, MeshCost>
      meshes;
  std::map<Pipeline, std::vector<Outline>> outlines;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_BOUNDS_H
