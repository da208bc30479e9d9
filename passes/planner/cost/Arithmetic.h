// How long a device's arithmetic units take over a GEMM or attention, by shape.
// Neither is ever faster than the device's rate, and k times the rows never
// take more than k times as long.

#ifndef KERF_PASSES_PLANNER_COST_ARITHMETIC_H
#define KERF_PASSES_PLANNER_COST_ARITHMETIC_H

#include "passes/planner/cost/Device.h"
#include "passes/planner/cost/Framework.h"

namespace kerf::planner {

/// `count` products of m×k by k×n.
struct GemmShape {
  double count = 1, m = 1, n = 1, k = 1;
  int64_t elementBytes = 4;
  /// The rows of each of its tensors are multiples of 16 bytes.
  bool isAligned = true;
};

double gemmSeconds(const Device &device, const GemmShape &shape);

struct AttentionShape {
  /// Each query of each head, with each key, at each place of the head's width.
  double points = 1;
  /// What a fused kernel does at each, which skips masked tiles.
  double flopsPerPoint = 0;
  int64_t keys = 1, width = 1, elementBytes = 4;
  bool backward = false;
};

/// For plain attention this is the time of its GEMMs alone.
double attentionSeconds(const Device &device, const AttentionShape &shape,
                        Framework::Kernels::Attention kernel);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_ARITHMETIC_H
