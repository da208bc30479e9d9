// The arithmetic of a manifest: where a rank is in the mesh, and whom it talks
// to.

#ifndef KERF_RUNTIME_FORMAT_PLACEMENT_H
#define KERF_RUNTIME_FORMAT_PLACEMENT_H

#include "runtime/format/Manifest.h"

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
  /// Whether, within its stage, its digits other than `axes` are all 0. That
  /// includes the micro-batch's.
  bool isFirstApartFrom(const Axes &axes) const;
};

/// The ranks that share a color form one instance of a group, and `key` is a
/// rank's index in it. The color is negative for a rank that is left out.
struct Membership {
  int64_t color = -1, key = 0;
};
Membership membership(const Place &place, const Group &group);
/// If not, all its ranks run the same program.
bool spansStages(const Group &group);
int64_t groupSize(const Group &group);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_PLACEMENT_H
