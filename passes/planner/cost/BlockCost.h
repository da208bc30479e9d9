// The time and memory of a block, once every op has its strategy.

#ifndef KERF_PASSES_PLANNER_COST_BLOCKCOST_H
#define KERF_PASSES_PLANNER_COST_BLOCKCOST_H

#include "passes/planner/cost/Trace.h"

namespace kerf::planner {

inline constexpr std::array<Phase, 3> kPhases = {
    Phase::Forward, Phase::Backward, Phase::Weights};

template <typename Value>
struct ByPhase {
  std::array<Value, kPhases.size()> values = {};

  Value &operator[](Phase phase) { return values[static_cast<size_t>(phase)]; }
  const Value &operator[](Phase phase) const {
    return values[static_cast<size_t>(phase)];
  }
};

/// For one micro-batch on one device, of a block or of several in a row.
struct BlockCost {
  ByPhase<Price> prices;
  /// Kept from the forward pass for the backward pass, from there for the
  /// weights phase, and from the first for the last.
  int64_t savedBytes = 0, passedBytes = 0, savedLongerBytes = 0;
  /// Of those, what a single block saves just as it came from an earlier one.
  /// At the start of a part, the buffers that received it hold that.
  int64_t arrivedBytes = 0, arrivedLongerBytes = 0;
  /// Needed only while it runs.
  int64_t temporaryBytes = 0;
  /// Its inputs and outputs, of which every micro-batch's stay for the whole
  /// step.
  int64_t portBytes = 0;

  double seconds() const;
  void append(const BlockCost &next);
};

struct Measurement {
  BlockCost cost;
  /// The ops that take in the parameters which each phase reads, and adds to
  /// the gradient of.
  ByPhase<std::vector<int>> reads, writes;
  /// The arguments that it saves, by the ops that take them in.
  std::map<int, BlockCost> savedArguments;
};

/// Steps through a routine, and packs its buffers.
Measurement measure(const Trace &trace);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_BLOCKCOST_H
