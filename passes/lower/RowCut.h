// How a GEMM and the collective next to it are cut into pieces that take turns.
// The planner prices the cut that `--exec-overlap-collectives` makes.

#ifndef KERF_PASSES_LOWER_ROWCUT_H
#define KERF_PASSES_LOWER_ROWCUT_H

#include "dialects/layout/Mesh.h"

namespace kerf {

/// c = a·b, with an all-gather of `a` before it, or a sum of `c` after it.
struct RowProblem {
  int64_t rows = 1, aBytes = 0, cBytes = 0;
  /// Of the collective.
  Axes axes;
  /// Each device starts or ends with only its own rows. An all-reduce's do not.
  bool hasShards = false;
};

/// A piece is a run of rows, so it needs no copy. With shards, only some
/// devices own rows in it: those with one index on the `outer` axes. They
/// broadcast along those, and then all gather on the `inner` ones. A sum goes
/// the opposite way. Together the pieces send what the whole would have.
///
///     4 devices, 2 pieces     piece 0      piece 1
///     shards of the rows      0     1      2     3
///     broadcasts              0→2   1→3    2→0   3→1
///     all-gathers             0↔1   2↔3    0↔1   2↔3
struct RowCut {
  int64_t pieces = 1;
  Axes outer, inner;
};

/// Into as many equal and aligned pieces as there can be, up to `most`.
RowCut cutRows(const RowProblem &problem, int64_t most);

} // namespace kerf

#endif // KERF_PASSES_LOWER_ROWCUT_H
