// Whether the loss's block takes its rows a chunk at a time, and what that does
// to its trace.

#ifndef KERF_PASSES_PLANNER_COST_ROWCHUNKS_H
#define KERF_PASSES_PLANNER_COST_ROWCHUNKS_H

#include "passes/planner/cost/Trace.h"

namespace kerf::planner {

/// The rows in a chunk of the program's `rowLoop`, or 0 if a device has too few
/// of them, they are not wide, or the cuts move them between devices.
int64_t chunkRowsOf(Catalog &catalog, const Cutting &cuts);

/// Runs the whole routine in its backward pass, as `--dist-close-pullbacks`
/// then does, and its loop as `--dist-chunk-rows` does.
void takeRowsInChunks(Trace &trace, Catalog &catalog, const Cutting &cuts,
                      int64_t chunkRows);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_ROWCHUNKS_H
