// What `kerf-run --measure` wrote, in the planner's terms.

#ifndef KERF_COMPILER_CALIBRATE_TIMINGS_H
#define KERF_COMPILER_CALIBRATE_TIMINGS_H

#include "dialects/layout/Reshard.h"
#include "passes/planner/cost/Arithmetic.h"

namespace kerf::calibrate {

template <typename Work>
struct Timed {
  Work work;
  double seconds;
};

/// In every group of `ranks` that lie `stride` apart.
struct CollectiveShape {
  ReshardStep::Kind kind;
  int64_t ranks, stride, bufferBytes;
};

/// Of a GEMM, of a collective in the background, and of both at once.
struct OverlapSeconds {
  double gemm, collective, both;
};

struct Timings {
  bool isGpu = false;
  int64_t ranks = 1, ranksPerNode = 1;
  std::vector<Timed<planner::GemmShape>> gemms;
  std::vector<Timed<planner::AttentionShape>> attention;
  /// The bytes that each copies.
  std::vector<Timed<int64_t>> copies;
  std::vector<Timed<CollectiveShape>> collectives;
  std::optional<OverlapSeconds> overlap;
};

/// Throws `InputError`.
Timings readTimings(const std::string &path);

} // namespace kerf::calibrate

#endif // KERF_COMPILER_CALIBRATE_TIMINGS_H
