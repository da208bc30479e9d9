// Fits a cluster's constants to timings, through the planner's own formulas.

#ifndef KERF_COMPILER_CALIBRATE_CALIBRATE_H
#define KERF_COMPILER_CALIBRATE_CALIBRATE_H

#include "compiler/calibrate/Timings.h"
#include "passes/planner/cost/Cluster.h"

namespace kerf::calibrate {

/// How well one part of a cluster could be made to match its timings.
struct Match {
  /// `device`, `attention`, `node_link` or `network`.
  std::string part;
  int64_t timings;
  double medianError;
};

/// Makes `cluster` the machines that were timed. What the timings say nothing
/// about stays as it was, and has no match.
std::vector<Match> calibrate(planner::Cluster &cluster, const Timings &timings);

} // namespace kerf::calibrate

#endif // KERF_COMPILER_CALIBRATE_CALIBRATE_H
