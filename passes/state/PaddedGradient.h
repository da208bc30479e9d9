#ifndef KERF_PASSES_STATE_PADDEDGRADIENT_H
#define KERF_PASSES_STATE_PADDEDGRADIENT_H

#include "passes/partition/Padding.h"

namespace kerf {

/// A device's piece of the gradient of `global`, with zeros in its padding, so
/// that the weight stays zero there.
inline graph::Indexed zeroPadding(graph::Formula &f, graph::Indexed gradient,
                                  mlir::RankedTensorType global) {
  Sharding sharding = dist::shardingOf(global);
  Shape shape = global.getShape();
  for (size_t dim = 0; dim < shape.size(); ++dim)
    if (sharding.isPadded(shape, dim))
      gradient =
          fillPadding(f, gradient, dim, sharding.dims[dim], shape[dim], 0);
  return gradient;
}

} // namespace kerf

#endif // KERF_PASSES_STATE_PADDEDGRADIENT_H
