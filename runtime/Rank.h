// One rank's run, from an empty device to the saved files.

#ifndef KERF_RUNTIME_RANK_H
#define KERF_RUNTIME_RANK_H

#include "runtime/Backend.h"
#include "runtime/Job.h"

namespace kerf::runtime {

/// All ranks call it together. Rank 0 prints a line for each step.
void runRank(Job job, Backend &backend, int64_t rank);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_RANK_H
