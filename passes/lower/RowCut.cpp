#include "passes/lower/RowCut.h"
#include "passes/lower/Arena.h"

#include <numeric>
#include <optional>

namespace kerf {

static std::optional<RowCut> cutInto(const RowProblem &problem,
                                     int64_t pieces) {
  auto staysAligned = [&](int64_t bytes) {
    return alignedBytes(bytes / pieces) == bytes / pieces;
  };
  if (problem.rows % pieces != 0 || !staysAligned(problem.aBytes) ||
      !staysAligned(problem.cBytes))
    return std::nullopt;
  int64_t devices = sizeOf(problem.axes);
  // A ring's share of each piece must be whole bytes.
  if (!problem.hasShards)
    return problem.cBytes / pieces % devices == 0
               ? std::optional(RowCut{pieces, {}, problem.axes})
               : std::nullopt;
  if (problem.rows % devices != 0)
    return std::nullopt;

  RowCut cut{pieces, {}, {}};
  int64_t left = pieces;
  for (const auto &[axis, major, size] : problem.axes) {
    int64_t taken = std::gcd(left, size);
    left /= taken;
    if (left > 1 && taken < size)
      return std::nullopt;
    cut.outer = join(cut.outer, {{axis, major, taken}});
    cut.inner = join(cut.inner, {{axis, major * taken, size / taken}});
  }
  return cut;
}

RowCut cutRows(const RowProblem &problem, int64_t most) {
  for (int64_t pieces = std::min(most, problem.rows); pieces > 1; --pieces)
    if (std::optional<RowCut> cut = cutInto(problem, pieces))
      return *cut;
  return {};
}

} // namespace kerf
