// The ways in which each decision may use the tensor axis.

#ifndef KERF_PASSES_PLANNER_SEARCH_CHOICES_H
#define KERF_PASSES_PLANNER_SEARCH_CHOICES_H

#include "passes/planner/cost/Catalog.h"

namespace kerf::planner {

/// For each decision.
using Choices = std::vector<std::vector<Strategy>>;

/// Those that the decisions' rules, the model's pins and the layout's scheme
/// allow, simplest first. A decision has none if the layout cannot split its
/// batch. If `isRelaxed`, `sp` only allows what it would otherwise demand.
Choices listChoices(const PriceList &prices, Catalog &catalog, bool isRelaxed);

/// Whether each of the decision's ops can be cut so.
bool allows(const PriceList &prices, const Decision &decision,
            const Strategy &choice);

/// What a choice leaves of the tensor axis.
Axes unusedAxes(const PriceList &prices, const Strategy &choice);

inline bool has(const std::string &factors, char name) {
  return factors.find(name) != std::string::npos;
}

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_CHOICES_H
