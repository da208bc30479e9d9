// From the logical parameters that the planner splits back to the checkpoint's
// tensors, which are what a user knows.

#ifndef KERF_COMPILER_REPORT_WEIGHTS_H
#define KERF_COMPILER_REPORT_WEIGHTS_H

#include "dialects/layout/Sharding.h"

namespace kerf::report {

/// A `graph.parameter`, and the shape that a device computes with.
struct ParameterView {
  std::string name;
  Shape storedShape;
  int64_t offset = 0;
  Shape strides, shape, localShape;
  bool isPadded = false;
  /// The checkpoint has a tensor for each index of its first dimension.
  bool isStacked = false;
};

/// A tensor of the checkpoint.
struct Weight {
  std::string name;
  Shape shape, localShape;
  /// Whether a split does not divide, so that some device holds padding.
  bool isPadded = false;
};

/// In the order in which they first appear. Three views of [768, 12, 64] into
/// [768, 2304], each with 6 heads on a device, are locally [768, 1152].
std::vector<Weight> weightsOf(const std::vector<ParameterView> &parameters);

int64_t countParameters(const std::vector<Weight> &weights);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_WEIGHTS_H
