// Finds the choices that are worth pricing on a mesh of several axes.
//
// All the ways to lay three axes over five factors would be too many to search.
// So shardings spread from the ops that have no choice, a scheme's GEMMs and a
// user's pins, through the factor rules of their neighbours. Every op that they
// reach can then take what they bring, and the search picks among those.

#ifndef KERF_PASSES_PLANNER_SEARCH_PROPAGATION_H
#define KERF_PASSES_PLANNER_SEARCH_PROPAGATION_H

#include "passes/planner/search/Choices.h"

namespace kerf::planner {

/// Adds to `choices`, and removes those that a pin or the scheme rules out.
void propagate(const PriceList &prices, Choices &choices);

/// Whether a decision holds rows of features, which `sp` and the grids keep
/// split. A junction need not: its users may share one gathered copy.
bool isActivation(const Decision &decision);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_PROPAGATION_H
