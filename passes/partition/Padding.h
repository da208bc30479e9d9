// Formulas for where a device's chunk lies in a split dimension. `size` is the
// dimension's global size; `Sharding` says how `axes` cut it.

#ifndef KERF_PASSES_PARTITION_PADDING_H
#define KERF_PASSES_PARTITION_PADDING_H

#include "dialects/dist/DistDialect.h"
#include "dialects/graph/Formula.h"

namespace kerf {

graph::Indexed deviceIndex(graph::Formula &f, const Axes &axes);

/// The global position of each element of the chunk. That of padding means
/// nothing.
graph::Indexed chunkPositions(graph::Formula &f, const Axes &axes,
                              int64_t size);

/// The global position of the chunk's first element. The others follow it,
/// unless `axes` fold.
graph::Indexed firstPosition(graph::Formula &f, const Axes &axes, int64_t size);

/// `x` with `fill` in the padding of `dim`.
graph::Indexed fillPadding(graph::Formula &f, const graph::Indexed &x,
                           size_t dim, const Axes &axes, int64_t size,
                           double fill);

/// Lay all chunks of a folded axis end to end, as a collective does. These are
/// the global position of each place in that row, and the place of each global
/// position.
graph::Indexed foldedPositions(graph::Formula &f, int64_t devices,
                               int64_t size);
graph::Indexed foldedPlaces(graph::Formula &f, int64_t devices, int64_t size);

} // namespace kerf

#endif // KERF_PASSES_PARTITION_PADDING_H
