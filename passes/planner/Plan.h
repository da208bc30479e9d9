// A layout, each op's strategy under it, and what that is predicted to cost.

#ifndef KERF_PASSES_PLANNER_PLAN_H
#define KERF_PASSES_PLANNER_PLAN_H

#include "dialects/layout/FactorRule.h"
#include "passes/planner/Layout.h"

namespace kerf::planner {

struct Memory {
  int64_t weightBytes = 0;
  int64_t gradientBytes = 0;
  /// With the f32 master weights of a bf16 model.
  int64_t optimizerBytes = 0;
  /// Saved for the backward pass, temporary, and in transit.
  int64_t activationBytes = 0;
  int64_t reservedBytes = 0;

  int64_t totalBytes() const {
    return weightBytes + gradientBytes + optimizerBytes + activationBytes +
           reservedBytes;
  }
  Memory &operator+=(const Memory &other);
};

/// One device's step. It spends the rest of the step waiting: the bubble.
struct StageCost {
  double computeSeconds = 0;
  /// The part that compute does not hide.
  double communicationSeconds = 0;
  /// Sent, as ring algorithms would.
  int64_t communicationBytes = 0;
  Memory memory;
};

struct Plan {
  Layout layout;
  int64_t microBatches = 1;
  /// For each of the program's decisions, how it uses the tensor axis.
  std::vector<Strategy> choices;

  double stepSeconds = 0;
  std::vector<StageCost> stages;
  bool fits = false;
  /// The rows that the loss's block takes at a time, or 0 if it takes them all.
  int64_t chunkRows = 0;

  /// The stage with the least bubble, and the one with the most memory.
  const StageCost &busiest() const;
  const StageCost &fullest() const;
  double bubbleSeconds() const;
  int64_t peakBytes() const { return fullest().memory.totalBytes(); }
  /// Of the device that sends the most.
  int64_t communicationBytes() const;
};

/// Those that no other beats in both time and memory, fastest first.
std::vector<Plan> frontOf(std::vector<Plan> plans);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_PLAN_H
