// Finds the blocks that cost the same, so that the planner prices one of each.

#ifndef KERF_PASSES_PLANNER_BLOCKKINDS_H
#define KERF_PASSES_PLANNER_BLOCKKINDS_H

#include "passes/planner/Program.h"

namespace kerf::planner {

/// Blocks are of one kind if they call one routine, take in and pass on the
/// same tensors, and either share a parameter or each have one of their own in
/// its place.
void findBlockKinds(Program &program);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_BLOCKKINDS_H
