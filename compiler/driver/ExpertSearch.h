// The search over `ep`. Each value changes a model's shapes, so it has a
// program and a search of its own.

#ifndef KERF_COMPILER_DRIVER_EXPERTSEARCH_H
#define KERF_COMPILER_DRIVER_EXPERTSEARCH_H

#include "compiler/driver/Compilation.h"
#include "passes/planner/search/Search.h"

namespace kerf::driver {

/// As `planner::search`, for every `ep` that the pins leave open.
planner::SearchResult searchEachEp(const Compilation &compilation,
                                   const planner::Cluster &cluster,
                                   const planner::Pins &pins,
                                   planner::SearchOptions options);

/// As `planner::estimate`, for the pinned `ep`.
planner::Plan estimateAtEp(const Compilation &compilation,
                           const planner::Cluster &cluster,
                           const planner::Pins &pins);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_EXPERTSEARCH_H
