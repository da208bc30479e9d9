// The inner search: every op's strategy, for one mesh and micro-batch size.

#ifndef KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H
#define KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H

#include "passes/planner/cost/PriceList.h"
#include "passes/planner/search/Elimination.h"

namespace kerf::planner {

/// All blocks are solved together, each distinct one once, weighted by its
/// calls. So a split can run on from one block into the next, and tied weights
/// agree.
class Placement {
public:
  explicit Placement(const PriceList &prices);

  /// The choices with the least `seconds + secondsPerByte · bytes`, where the
  /// seconds are one micro-batch's through all blocks and the bytes are what
  /// all stages hold. There are none if the layout cannot split the model's
  /// batch.
  std::optional<std::vector<Strategy>> solve(double secondsPerByte = 0) const;

  /// If there are none, a decision that needs the batch whole.
  int obstacle = 0;

private:
  class Builder;

  std::vector<std::vector<Strategy>> choices;
  std::vector<CostTable> seconds;
  /// For each decision and choice.
  std::vector<std::vector<double>> bytes;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H
