// `kerf collective`: the planner's time for one collective, to hold against
// nccl-tests or to check a cluster file by.

#ifndef KERF_COMPILER_DRIVER_COLLECTIVE_H
#define KERF_COMPILER_DRIVER_COLLECTIVE_H

#include "compiler/driver/Flags.h"
#include "passes/planner/input/Words.h"

namespace kerf::driver {

inline const Words kCollectiveNames = {
    "all-reduce", "all-gather", "reduce-scatter", "all-to-all", "permute",
    "broadcast",  "send"};

int collectiveCommand(const Flags &flags);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_COLLECTIVE_H
