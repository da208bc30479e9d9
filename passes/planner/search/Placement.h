// The inner search: every op's strategy, for one tensor axis and micro-batch.

#ifndef KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H
#define KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H

#include "passes/planner/search/Choices.h"
#include "passes/planner/search/Elimination.h"

namespace kerf::planner {

/// The least that one micro-batch takes.
struct LeastTimes {
  /// Through all blocks; infinite if the layout cannot split the batch.
  double seconds = 0;
  /// Through a layer, if all layers are alike.
  double layerSeconds = 0;

  LeastTimes operator*(double scale) const {
    return {seconds * scale, layerSeconds * scale};
  }
  auto operator<=>(const LeastTimes &) const = default;
};

/// All blocks are solved together, each distinct one once, weighted by its
/// calls. So a split can run on from one block into the next, and tied weights
/// agree.
class Placement {
public:
  /// `isRelaxed` is as for `listChoices`.
  explicit Placement(const PriceList &prices, bool isRelaxed = false);

  /// The choices with the least `seconds + secondsPerByte · bytes`, where the
  /// seconds are one micro-batch's through all blocks, with its share of the
  /// updates, and the bytes are what all stages hold. There are none if the
  /// layout cannot split the model's batch.
  std::optional<std::vector<Strategy>> solve(const PriceList &prices,
                                             double secondsPerByte = 0) const;

  LeastTimes least;
  /// If there are no choices, a decision that needs the batch whole.
  int obstacle = 0;
  /// Unless rows mix, the number of replicas and stages makes no difference,
  /// and `solve` takes the prices of any.
  bool mixesRows = false;

private:
  class Builder;

  std::optional<std::vector<int>> minimize(std::vector<CostTable> tables) const;
  double leastOf(const std::vector<CostTable> &tables) const;
  double leastLayerSeconds(const Program &program) const;

  Choices choices;
  std::vector<CostTable> seconds;
  /// What one micro-batch saves, for each decision and choice.
  std::vector<std::vector<double>> savedBytes;
  /// A parameter that each decision takes in, and how many it does.
  std::map<int, std::pair<const Parameter *, double>> parameters;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H
