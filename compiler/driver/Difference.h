// How far one run's tensors are from another's.

#ifndef KERF_COMPILER_DRIVER_DIFFERENCE_H
#define KERF_COMPILER_DRIVER_DIFFERENCE_H

#include "runtime/format/Safetensors.h"

namespace kerf::driver {

struct Difference {
  std::string name;
  /// The largest error of an element, over the tensor's scale. It is infinite
  /// if either side has an element that is not finite, or lacks the tensor.
  double relativeError = 0;
};

/// One for each tensor that either side has.
///
/// A tensor's scale is its largest expected element, so that a small gradient
/// that is wrong cannot hide beside large ones. But a gradient that is zero in
/// exact arithmetic, as a key bias's is, holds only the rounding errors of
/// larger numbers. So a scale is at least `floorShare` of the largest of all.
std::vector<Difference> compareTensors(const format::TensorViews &actual,
                                       const format::TensorViews &expected,
                                       double floorShare);

double relativeError(double actual, double expected);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_DIFFERENCE_H
