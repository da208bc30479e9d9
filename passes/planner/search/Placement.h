// The inner search: every op's strategy, for one tensor axis and micro-batch.

#ifndef KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H
#define KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H

#include "passes/planner/cost/Catalog.h"
#include "passes/planner/search/Couplings.h"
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
  /// `isRelaxed` is as for `listChoices`, and `overlap` is the pin.
  Placement(const Couplings &couplings, Catalog &catalog,
            const PriceList &prices, bool isRelaxed,
            std::optional<int64_t> overlap);

  /// The cuts with the least `seconds + secondsPerByte · bytes`, where the
  /// seconds are one micro-batch's through all blocks, with its share of the
  /// updates, and the bytes are what all stages hold. There are none if the
  /// layout cannot split the model's batch.
  std::optional<Cutting> solve(const PriceList &prices,
                               double secondsPerByte = 0) const;

  /// The least that reshards of weights and their gradients take, which no
  /// micro-batch's size changes.
  double leastWeightSeconds() const;

  Catalog &catalog;
  /// None if each chain is to take its fastest.
  std::optional<int64_t> overlap;
  /// Ops are placed as if no collective ran beside a GEMM, since few can. A
  /// bound must allow that all do.
  LeastTimes blocking, least;
  /// If there are no cuts, a decision that needs the batch whole.
  int obstacle = 0;
  /// Unless rows mix, the number of replicas and stages makes no difference,
  /// and `solve` takes the prices of any.
  bool mixesRows = false;

private:
  using Tables = std::vector<const CostTable *>;

  void addOps();
  void addEdge(const Couplings::Edge &edge, const Layout &layout,
               std::span<CostTable> hidden);
  bool allows(const ReshardPrice &price, const Op &user, const Layout &layout);
  void forbidUntying();
  std::vector<CostTable> priceSavedBytes(double secondsPerByte) const;
  CostTable priceIntake(const Couplings::Intake &intake,
                        const PriceList &prices, double secondsPerByte) const;
  Tables listOf(const std::vector<CostTable> &scopes) const;
  LeastTimes leastTimesOf(const std::vector<CostTable> &scopes) const;
  double leastOf(const Tables &tables) const;

  const Program &program;
  const Couplings &couplings;
  /// For each decision: its choices, and their number.
  std::vector<llvm::SmallVector<const Cut *, 6>> choices;
  std::vector<int> sizes;
  /// For each scope.
  std::vector<CostTable> seconds;
  bool isBlocked = false;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_PLACEMENT_H
