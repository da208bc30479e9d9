// Which elements of a tensor a rank holds, and where.

#ifndef KERF_RUNTIME_FORMAT_PIECES_H
#define KERF_RUNTIME_FORMAT_PIECES_H

#include "runtime/format/Placement.h"

#include <functional>

namespace kerf::format {

/// Consecutive indices of a dimension, which a rank has from `localStart` on.
struct Segment {
  int64_t start = 0, localStart = 0, count = 0;
  bool operator==(const Segment &) const = default;
};
/// In ascending order on both sides. None is empty or continues another.
using Segments = std::vector<Segment>;

/// Chunk `index` of those that `part` cuts, each of `size` indices.
Segments chunkOf(const AxisPart &part, int64_t size, int64_t index);

/// The positions that the causal mask gives the queries of chunk `index`: one
/// or two segments.
Segments queryPositions(const Attention &op, int64_t index);

/// The elements [first, first + count) of a rank's flattened piece, padding
/// included, which a buffer has from its element `bufferFirst` on.
struct Holding {
  int64_t first = 0, count = 0, bufferFirst = 0;
};
/// All of the piece, unless the buffer has a window.
Holding holdingAt(const Place &place, const Shard &shard, const Buffer &buffer);

/// Whether no earlier rank of this stage, and no earlier micro-batch, holds the
/// same elements in `buffer`.
bool isFirstReplica(const Place &place, const Shard &shard,
                    const Buffer &buffer);

/// A box of elements, with their positions both in a flattened whole tensor and
/// in a holding.
struct Box {
  struct Dimension {
    /// The global index of the first element, and the number of elements.
    int64_t start = 0, count = 0;
    int64_t stride = 1, localStride = 1;
  };
  /// The position of the whole tensor's element [0, …, 0].
  int64_t offset = 0;
  /// The position of the box's first element in the holding.
  int64_t localOffset = 0;
  std::vector<Dimension> dimensions;
};

/// What `holding` has apart from padding, where global element i has the
/// position `offset + Σ i[d]·strides[d]`.
std::vector<Box> boxesAt(const Place &place, const Shard &shard,
                         const Holding &holding, const Shape &strides,
                         int64_t offset = 0);

/// Elements that are evenly spaced on both sides.
struct Run {
  int64_t first = 0, stride = 1;
  int64_t localFirst = 0, localStride = 1;
  int64_t count = 1;
};

/// Visits a box in runs of at most `maxCount`, in the order of the whole
/// tensor, so that a file is read or written front to back.
void forEachRun(Box box, int64_t maxCount,
                const std::function<void(const Run &)> &visit);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_PIECES_H
