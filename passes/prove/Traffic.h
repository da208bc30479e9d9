// What the stages say to one another in a step.
//
// A channel joins some stages, each at an end of its own: the messages from one
// stage to another, or the collectives across one set of stages. The n-th
// operations at all of its ends belong together, and none of them finishes
// before all have started.

#ifndef KERF_PASSES_PROVE_TRAFFIC_H
#define KERF_PASSES_PROVE_TRAFFIC_H

#include "passes/prove/Executable.h"

namespace kerf::prove {

/// A send, a receive, or one stage's share in a collective.
struct Transfer {
  mlir::Operation *op = nullptr;
  size_t channel = 0, end = 0;
  /// What the other ends must agree with.
  mlir::StringAttr signature;
};

/// Transfers that start together. The stage goes on when all have finished.
struct Stop {
  llvm::ArrayRef<Transfer> transfers;
  int64_t micro = 0;
};

struct Traffic {
  /// For each channel, the stage at each end.
  std::vector<std::vector<int64_t>> channels;
  /// For each stage, in the order of its program.
  std::vector<std::vector<Stop>> stops;
};

/// All ends of a channel have the same operations in the same order.
mlir::LogicalResult proveMatching(const Executable &executable,
                                  const Traffic &traffic);

/// Every stage reaches its end. The traffic must match.
mlir::LogicalResult proveProgress(const Executable &executable,
                                  const Traffic &traffic);

} // namespace kerf::prove

#endif // KERF_PASSES_PROVE_TRAFFIC_H
