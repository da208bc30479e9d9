// A chain boiled down to the few figures that the bounds' formulas need. Every
// layer is taken to be like the least.

#ifndef KERF_PASSES_PLANNER_SEARCH_LEASTCOSTS_H
#define KERF_PASSES_PLANNER_SEARCH_LEASTCOSTS_H

#include "passes/planner/cost/Chain.h"

namespace kerf::planner {

/// For one micro-batch on one device.
struct LeastCosts {
  /// As in `BlockCost`.
  struct Bytes {
    double saved = 0, passed = 0, savedLonger = 0;
  };

  /// With nothing recomputed: in all blocks, in a layer, and in those after the
  /// last layer.
  ByPhase<double> modelSeconds, layerSeconds;
  double headSeconds = 0;
  /// What recomputing adds to a layer.
  double replaySeconds = 0;
  /// What a layer holds if it is kept, and if it is recomputed.
  Bytes kept, replayed;
  /// What a layer needs while it runs, and the largest of the other blocks.
  double temporaryBytes = 0, otherBytes = 0;
  double messageBytes = 0;

  LeastCosts operator*(double scale) const;
  /// Makes these a bound on `other` too.
  void lowerTo(const LeastCosts &other);
};

LeastCosts leastCostsOf(const Chain &chain, Recompute recompute,
                        bool defersWeights, bool countsCommunication = true);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_LEASTCOSTS_H
