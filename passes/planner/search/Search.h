// The planner's two questions: what is best, and what does this cost?

#ifndef KERF_PASSES_PLANNER_SEARCH_SEARCH_H
#define KERF_PASSES_PLANNER_SEARCH_SEARCH_H

#include "passes/planner/Plan.h"
#include "passes/planner/Program.h"
#include "passes/planner/cost/Cluster.h"

#include <chrono>

namespace kerf::planner {

struct SearchOptions {
  /// The best plan and its runners-up.
  size_t count = 1;
  /// Whether to follow the front down to the smallest plan, by searching again
  /// and again with a tenth less memory than the last plan needed.
  bool wantsWholeFront = false;
  /// Once it has passed, the search stops as soon as it has any answer.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  /// If there is one, only faster plans are sought, and there may be none.
  std::optional<double> limitSeconds = std::nullopt;
};

struct SearchResult {
  /// The fastest plans that fit, best first, with one for each mesh and
  /// micro-batch size. If none fits, the one plan that needs the least memory.
  std::vector<Plan> ranked;
  /// Of the plans that were priced, those that no other beats in both time and
  /// memory, fastest first.
  std::vector<Plan> front;
  /// False if the deadline cut it short.
  bool isComplete = true;
};

/// Throws `InputError` if the pins are impossible.
SearchResult search(const Program &program, const Cluster &cluster,
                    const Pins &pins, const SearchOptions &options = {});

/// The layout with the first value for each key that is not pinned, stages cut
/// evenly, and ops placed for the least time, whether or not it fits.
Plan estimate(const Program &program, const Cluster &cluster, const Pins &pins);

/// How a parameter lies on the mesh.
Sharding shardingOf(const Program &program, const Plan &plan, size_t parameter);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_SEARCH_H
