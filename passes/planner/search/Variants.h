// The middle search: with every op placed, the keys that trade time against
// memory without cutting any op differently. They are ZeRO, the schedule, the
// stages and recomputation.

#ifndef KERF_PASSES_PLANNER_SEARCH_VARIANTS_H
#define KERF_PASSES_PLANNER_SEARCH_VARIANTS_H

#include "passes/planner/cost/Timetables.h"

namespace kerf::planner {

/// Fitting comes first; then the faster of two that fit, or the smaller of two
/// that do not.
bool isBetter(const Plan &a, const Plan &b);

/// No pipeline of `layout.pp` stages does micro-batches of `seconds` each in
/// less, if a stage can start on the first once `leadShare` of the work that
/// earlier stages have for it is done.
double leastPipelineSeconds(const Layout &layout, int64_t microBatches,
                            double seconds, double leadShare);

struct VariantResult {
  /// The fastest that fits and takes less than the limit.
  std::optional<Plan> fastest;
  /// Whether some variant was fast enough, but too large.
  bool lacksMemory = false;
};
VariantResult findFastestVariant(const Chain &chain, const Pins &pins,
                                 Timetables &timetables, double limitSeconds);

/// The variant that needs the least memory.
Plan findSmallestVariant(const Chain &chain, const Pins &pins,
                         Timetables &timetables);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_VARIANTS_H
