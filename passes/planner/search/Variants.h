// The middle search: with every op placed and every other key chosen, where to
// cut the stages and how many layers to recompute.

#ifndef KERF_PASSES_PLANNER_SEARCH_VARIANTS_H
#define KERF_PASSES_PLANNER_SEARCH_VARIANTS_H

#include "passes/planner/cost/Timetables.h"
#include "passes/planner/search/Bounds.h"

namespace kerf::planner {

/// A plan must be faster by this share to beat a simpler one.
inline constexpr double kTie = 1e-9;

struct VariantResult {
  /// The fastest within the limits.
  std::optional<Plan> fastest;
  /// Whether some cut might have been fast enough, but was too large.
  bool lacksMemory = false;
};
VariantResult priceVariant(const PricedChain &priced, Layout layout,
                           const Pins &pins, Timetables &timetables,
                           Limits limits);

/// The variant that needs the least memory.
Plan findSmallestVariant(const PricedChain &priced, const Pins &pins,
                         Timetables &timetables);

/// Tries the numbers of chunks that the search passes over.
Plan polishChunks(const PricedChain &priced, Plan plan, const Pins &pins,
                  Timetables &timetables, Bounds &bounds, int64_t memoryBytes);

/// Moves single layers between the stages
/// for as long as that makes the plan faster. The first cuts see only the
/// slowest stage, and not the bubbles.
Plan polishStages(const PricedChain &priced, Plan plan, const Pins &pins,
                  Timetables &timetables, int64_t memoryBytes);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_VARIANTS_H
