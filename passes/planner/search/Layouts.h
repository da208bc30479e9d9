// The layouts that a model, a cluster and the user's pins leave open.

#ifndef KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H
#define KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H

#include "passes/planner/Layout.h"
#include "passes/planner/Program.h"
#include "passes/planner/cost/Cluster.h"

namespace kerf::planner {

/// A timetable has entries for each, on each stage.
inline constexpr int64_t kMostMicroBatches = 65536;

/// In increasing order; with a pin, at most that one.
std::vector<int64_t> divisorsOf(int64_t number,
                                std::optional<int64_t> pin = std::nullopt);

/// The depths at which `scheme` can arrange `tp` devices; none if it cannot.
std::vector<int64_t> depthsOf(Scheme scheme, int64_t tp,
                              std::optional<int64_t> pin = std::nullopt);

/// How many of the devices a plan may use, the most first. In a small cluster
/// that is any number, and in a large one a round number.
std::vector<int64_t> listDeviceCounts(const Program &program,
                                      const Cluster &cluster, const Pins &pins);

/// Every way to cut the ops over `used` devices: each mesh and its order, and
/// each micro-batch size, scheme and `sp`. The other keys have their pinned or
/// first values. `pins` have been through `resolvePins`.
std::vector<Layout> listLayouts(const Program &program, const Cluster &cluster,
                                const Pins &pins, int64_t used);

/// The whole batch at once, on the fewest devices that the program can have.
Layout leastCutLayout(const Program &program);

/// Whether a group may be the faster for being spread over more nodes than it
/// need be.
bool cardsRivalNodeLinks(const Cluster &cluster);

/// False if, say, `zero=3` is pinned and there is nothing for it to split over.
bool givesEachPinEffect(const Layout &layout, const Pins &pins, int64_t layers);

/// Whether groups of one size are made of whole groups of the other.
inline bool nest(int64_t one, int64_t other) {
  return one % other == 0 || other % one == 0;
}

// The values that the pins leave open for a layout's other keys.

/// Each with its number of chunks.
std::vector<std::pair<ScheduleKind, int64_t>>
listSchedules(const Program &program, const Layout &layout, const Pins &pins);
/// Each with its number of `replicas`.
std::vector<std::pair<int64_t, int64_t>> listZeroStages(const Program &program,
                                                        const Cluster &cluster,
                                                        const Layout &layout,
                                                        const Pins &pins);
std::vector<Recompute> listRecomputations(const Program &program,
                                          const Pins &pins);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_LAYOUTS_H
