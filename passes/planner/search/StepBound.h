// A lower bound on one variant's step, in closed form: the longest of a few
// paths through its timetable, with as few layers recomputed and as even a cut
// as memory allows.

#ifndef KERF_PASSES_PLANNER_SEARCH_STEPBOUND_H
#define KERF_PASSES_PLANNER_SEARCH_STEPBOUND_H

#include "passes/planner/search/LeastCosts.h"
#include "passes/planner/search/Outline.h"
#include "passes/planner/search/Placement.h"

namespace kerf::planner {

/// What the parameters cost under one ZeRO stage.
struct LeastState {
  /// As in `BucketCost`. `gather` is for both passes.
  struct Figures {
    double bytes = 0, transitBytes = 0;
    double gather = 0, scatter = 0, reduce = 0, update = 0, publish = 0;
    double scatterCompute = 0;
  };
  int64_t zero = 0, replicas = 1;
  /// Of an average stage, and of a layer.
  Figures stage, layer;
};

/// The least share of a stage's receives in a phase that no work runs beside.
double blockingShare(const Pipeline &pipeline, Phase phase);

class StepBound {
public:
  struct Problem {
    const Program &program;
    const Device &device;
    Pipeline pipeline;
    int64_t layers;
    const LeastState &state;
    const LeastCosts &costs;
    LeastTimes micro;
    double messageSeconds;
    int64_t memoryBytes;
    std::optional<int64_t> pinnedKept;
    bool recomputes;
  };
  explicit StepBound(const Problem &problem);

  /// From the average stage alone, whatever the cut and the memory.
  double averageSeconds() const { return busySeconds(0) + tailSeconds; }
  /// For a given cut, and for the best of all cuts into one part for each
  /// stage. Infinite if nothing can fit. A bound is not raised beyond
  /// `enoughSeconds`.
  double seconds(const Outline &outline) const;
  double secondsOfAnyCut(double enoughSeconds) const;

private:
  double busySeconds(double replayedLayers) const;
  double tailOf(int64_t layers) const {
    return real(layers) * layerTailSeconds;
  }
  std::optional<int64_t> fewestOnFullest(int64_t kept) const;
  double unevenSeconds(double replayedLayers) const;
  double fullestSeconds(int64_t held, int64_t kept, bool isExact) const;

  const Problem &problem;
  const LeastCosts &costs;
  double m, stages;
  bool defers;
  /// For one micro-batch: an average stage's work, a message, a layer, and what
  /// ZeRO adds to a layer.
  double workSeconds = 0, hopSeconds = 0, layerSeconds = 0, zeroSeconds = 0;
  /// What a stage loses to a message that it receives, in either pass.
  double forwardWaitSeconds = 0, backwardWaitSeconds = 0;
  /// What an average stage does after its last micro-batch, and what no stage
  /// can hide of that for a layer.
  double tailSeconds = 0, layerTailSeconds = 0;
  /// What is left for the layers' state and what they save.
  double roomBytes = 0;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_STEPBOUND_H
