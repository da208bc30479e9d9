// The layouts that a model, a cluster and the user's pins leave open.

#ifndef KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H
#define KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H

#include "passes/planner/Layout.h"
#include "passes/planner/Program.h"

namespace kerf::planner {

/// Every dp × tp × pp and micro-batch size; the other keys are the pinned or
/// the first values. Unless that is pinned, devices stay idle only if no layout
/// can use them all. Throws `InputError`, with the reason, rather than return
/// none.
std::vector<Layout> listLayouts(const Program &program, int64_t devices,
                                const Pins &pins);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H
