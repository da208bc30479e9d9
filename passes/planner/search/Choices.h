// The ways in which a decision may use the tensor axis.

#ifndef KERF_PASSES_PLANNER_SEARCH_CHOICES_H
#define KERF_PASSES_PLANNER_SEARCH_CHOICES_H

#include "passes/planner/cost/PriceList.h"

namespace kerf::planner {

/// Those that the decision's rules and the layout's scheme allow, simplest
/// first. There are none if the layout cannot split the decision's batch.
std::vector<Strategy> listChoices(const PriceList &prices,
                                  const Decision &decision);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_CHOICES_H
