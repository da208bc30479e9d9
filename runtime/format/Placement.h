// The arithmetic of a manifest: where a rank is in the mesh, whom it talks to,
// and which elements of a tensor it holds.

#ifndef KERF_RUNTIME_FORMAT_PLACEMENT_H
#define KERF_RUNTIME_FORMAT_PLACEMENT_H

#include "runtime/format/Manifest.h"

#include <functional>

namespace kerf::format {

inline int64_t elementBytes(DType type) {
  if (type == DType::Bool)
    return 1;
  return type == DType::BF16 ? 2 : 4;
}

inline bool isFloat(DType type) {
  return type == DType::F32 || type == DType::BF16;
}

int64_t elementCount(const Shape &shape);
Shape rowMajorStrides(const Shape &shape);
/// As in `[8, 128]`.
std::string toString(const Shape &shape);

int64_t rankCount(const Manifest &manifest);

/// A rank during one micro-batch.
struct Place {
  const Manifest &manifest;
  int64_t rank = 0;
  int64_t micro = 0;

  int64_t stage() const;
  /// The rank of `stage` that has this rank's other coordinates.
  int64_t peer(int64_t stage) const;
  int64_t index(const Axes &axes) const;
  /// Whether no earlier rank of this stage, and no earlier micro-batch, holds
  /// the same piece.
  bool isFirstReplica(const Shard &shard) const;
};

/// The ranks that share a color form one instance of a group, and `key` is a
/// rank's index in it. The color is negative for a rank that is left out.
struct Membership {
  int64_t color = -1, key = 0;
};
Membership membership(const Place &place, const Group &group);
int64_t groupSize(const Group &group);

/// A box of elements, with their positions both in a flattened whole tensor and
/// in a rank's local buffer.
struct Piece {
  struct Dimension {
    /// The global index of the first element, and the number of elements that
    /// are not padding.
    int64_t start = 0, count = 0;
    int64_t stride = 1, localStride = 1;
  };
  /// The position of the whole tensor's element [0, …, 0].
  int64_t offset = 0;
  int64_t localOffset = 0;
  std::vector<Dimension> dimensions;
};

/// The piece of `shard` at `place`, where global element i has the position
/// `offset + Σ i[d]·strides[d]`.
Piece pieceAt(const Place &place, const Shard &shard, const Shape &strides,
              int64_t offset = 0);

/// Elements that are evenly spaced on both sides.
struct Run {
  int64_t first = 0, stride = 1;
  int64_t localFirst = 0, localStride = 1;
  int64_t count = 1;
};

/// Visits a piece in runs of at most `maxCount`, in the order of the whole
/// tensor, so that a file is read or written front to back.
void forEachRun(Piece piece, int64_t maxCount,
                const std::function<void(const Run &)> &visit);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_PLACEMENT_H
