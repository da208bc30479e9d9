// How the 2D, 2.5D and 3D schemes cut a GEMM with a parameter, or a lookup in
// one, which is a GEMM with one-hot rows. For y[m, n] = x[m, k] · a[k, n]:
//
//              devices     x          a                  y
//     2D       r × c       (r; c)     (r; c)             (r; c)
//     2.5D     z × r × c   (z r; c)   (r; c)             (z r; c)
//     3D       w × i × o   (w i; o)   (o; i), and w too  (w o; i)
//
// In 3D, i and o may swap roles, so that one GEMM's y is the next one's x.

#ifndef KERF_PASSES_PLANNER_SEARCH_GRIDS_H
#define KERF_PASSES_PLANNER_SEARCH_GRIDS_H

#include "passes/planner/cost/PriceList.h"

namespace kerf::planner {

struct GridCut {
  Strategy choice;
  /// How the parameter is stored, and how the other operand and the result lie
  /// between GEMMs, as strategies for the same op. A lookup's result may have
  /// no place that the scheme knows.
  Strategy weight, input;
  std::optional<Strategy> output;
};

/// For a decision that has a `weightOp`, under a scheme that has a grid. There
/// are several if the sizes leave a choice between padding and resharding.
std::vector<GridCut> listGridCuts(const PriceList &prices,
                                  const Decision &decision);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_GRIDS_H
