// Formulas for where a device's chunk lies in a split dimension.

#ifndef KERF_PASSES_PARTITION_PADDING_H
#define KERF_PASSES_PARTITION_PADDING_H

#include "dialects/dist/DistDialect.h"
#include "dialects/graph/Formula.h"

namespace kerf {

inline graph::Indexed deviceIndex(graph::Formula &f, const Axes &axes) {
  mlir::MLIRContext *context = f.getContext();
  return {
      f.create<dist::IndexOp>(f.tensor({}, mlir::IntegerType::get(context, 32)),
                              dist::AxesAttr::get(context, axes)),
      ""};
}

/// The global position of the chunk's first element.
inline graph::Indexed firstPosition(graph::Formula &f, const Axes &axes,
                                    int64_t chunk) {
  return f.mul(deviceIndex(f, axes), f.integer(chunk));
}

/// `x` with `fill` in the padding of `dim`, whose global size is `size`.
inline graph::Indexed fillPadding(graph::Formula &f, const graph::Indexed &x,
                                  size_t dim, const Axes &axes, int64_t size,
                                  double fill) {
  int64_t chunk = graph::shapeOf(x.value)[dim];
  graph::Indexed positions =
      f.add(f.iota(x.indices[dim], chunk), firstPosition(f, axes, chunk));
  return f.select(f.compare(graph::Predicate::Lt, positions, f.integer(size)),
                  x, f.number(fill));
}

} // namespace kerf

#endif // KERF_PASSES_PARTITION_PADDING_H
