// The layouts that a model, a cluster and the user's pins leave open.

#ifndef KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H
#define KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H

#include "passes/planner/Layout.h"
#include "passes/planner/Program.h"

namespace kerf::planner {

/// A timetable has entries for each, on each stage.
inline constexpr int64_t kMostMicroBatches = 65536;

/// In increasing order; with a pin, at most that one.
std::vector<int64_t> divisorsOf(int64_t number,
                                std::optional<int64_t> pin = std::nullopt);

/// The depths at which `scheme` can arrange `tp` devices; none if it cannot.
std::vector<int64_t> depthsOf(Scheme scheme, int64_t tp,
                              std::optional<int64_t> pin = std::nullopt);

/// Every way to cut the ops: each mesh, micro-batch size, scheme and `sp`. The
/// other keys have their pinned or first values. Unless that is pinned, devices
/// stay idle only if no layout can use them all. `pins` have been through
/// `resolvePins`. Throws `InputError` rather than return none.
std::vector<Layout> listLayouts(const Program &program, int64_t devices,
                                const Pins &pins);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H
