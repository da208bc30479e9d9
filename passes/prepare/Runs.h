// Where a string of tokens repeats itself.

#ifndef KERF_PASSES_PREPARE_RUNS_H
#define KERF_PASSES_PREPARE_RUNS_H

#include <cstdint>
#include <span>
#include <vector>

namespace kerf {

/// Positions [begin, end), in which each token equals the one a period later.
struct Run {
  int64_t begin = 0, end = 0, period = 1;

  /// Whole periods.
  int64_t repeats() const { return (end - begin) / period; }
  auto operator<=>(const Run &) const = default;
};

/// Every run of two periods or more that cannot be made longer, with its
/// shortest period, the shorter periods first: `xababay` has [1, 6) with period
/// 2. It takes O(n log² n) steps. Substrings are compared by a hash.
std::vector<Run> findRuns(std::span<const uint64_t> tokens);

} // namespace kerf

#endif // KERF_PASSES_PREPARE_RUNS_H
