// Chooses constants so that a model's times match measured ones. It knows the
// model only as a function, so it fits whatever formulas the planner has.

#ifndef KERF_COMPILER_CALIBRATE_FIT_H
#define KERF_COMPILER_CALIBRATE_FIT_H

#include <functional>
#include <vector>

namespace kerf::calibrate {

struct Constant {
  double *value;
  /// Both are above 0.
  double least, most;
};

struct Sample {
  /// Under the constants' present values.
  std::function<double()> predict;
  double measured;
};

/// Changes the constants, which are listed weightiest first, in place, and
/// returns the median relative error that is left. An outlier among the samples
/// counts for little, and a constant that they say nothing about keeps its
/// value.
double fit(const std::vector<Constant> &constants,
           const std::vector<Sample> &samples);

} // namespace kerf::calibrate

#endif // KERF_COMPILER_CALIBRATE_FIT_H
