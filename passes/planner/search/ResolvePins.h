// What a user's pins imply, and why some cannot be.

#ifndef KERF_PASSES_PLANNER_SEARCH_RESOLVEPINS_H
#define KERF_PASSES_PLANNER_SEARCH_RESOLVEPINS_H

#include "passes/planner/cost/PriceList.h"

namespace kerf::planner {

/// Adds the keys that the given ones and the model's own mesh settle, as
/// `depth=2` settles the scheme.
Pins addImpliedPins(const Program &program, Pins pins);

/// That, and then throws `InputError`, with the reason and the nearest pins
/// that would work, if no layout can have them.
Pins resolvePins(const Program &program, int64_t devices, const Pins &given);

/// The values of `ep` that the pins leave open, the least first. Each needs a
/// program of its own; `program` is any of them.
std::vector<int64_t> listExpertSplits(const Program &program, int64_t devices,
                                      const Pins &given);

// For what only a search finds out.
[[noreturn]] void refuseBatchSplit(const PriceList &prices);
[[noreturn]] void refusePins(const Program &program, int64_t devices);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_RESOLVEPINS_H
