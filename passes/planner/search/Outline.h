// What the bounds need to know of a cut that is given: its critical stages,
// counted in layers.

#ifndef KERF_PASSES_PLANNER_SEARCH_OUTLINE_H
#define KERF_PASSES_PLANNER_SEARCH_OUTLINE_H

#include "passes/schedule/Schedule.h"

namespace kerf::planner {

struct Outline {
  /// For a pipeline with one stage or several chunks, and the layers in each of
  /// its parts. With `sharesSlots`, a stage's parts take their memory from one
  /// allocator.
  Outline(const Pipeline &pipeline, const std::vector<int64_t> &cut,
          bool sharesSlots);

  struct Stage {
    int64_t index = 0;
    /// Its own, and those that a micro-batch passes before it first comes here.
    int64_t layers = 0, layersAhead = 0;
    /// For each number of kept layers: the layers that it recomputes.
    std::vector<int64_t> replayed;
  };
  /// The first, the one whose layers keep it the longest, and the last.
  Stage first, slowest, last;

  /// Of the stage with the most in flight: its layers, and for each number of
  /// kept layers, how many times over it holds what a kept layer saves. The
  /// last entry keeps all.
  int64_t fullestLayers = 0;
  std::vector<int64_t> keptInFlight;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_OUTLINE_H
