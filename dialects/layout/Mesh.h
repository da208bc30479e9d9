// Devices as a grid with named axes, and the parts of those axes.

#ifndef KERF_DIALECTS_LAYOUT_MESH_H
#define KERF_DIALECTS_LAYOUT_MESH_H

#include "dialects/layout/AxisName.h"

#include "llvm/ADT/SmallVector.h"

#include <algorithm>
#include <vector>

namespace kerf {

inline constexpr const char *kStageAxis = "pp";
inline constexpr const char *kDataAxis = "dp";
/// It splits the sequence, and is folded; see `Sharding`.
inline constexpr const char *kContextAxis = "cp";
inline constexpr const char *kTensorAxis = "tp";
/// An axis in time: a device steps through its coordinates one micro-batch
/// after another. Tensors are split and left partial over it as over any other
/// axis, but no collective can cross it.
inline constexpr const char *kMicroAxis = "micro";
/// Another axis in time, within one GEMM; see `Strategy::grid`.
inline constexpr const char *kStepAxis = "step";

/// One digit of an axis's coordinate, written `tp:(major)size`, or `tp:size`
/// for the leading digit. Four devices can be `tp:4`, or `tp:2` and `tp:(2)2`:
///
///     coordinate  0 1 2 3
///     tp:2        0 0 1 1
///     tp:(2)2     0 1 0 1
struct AxisPart {
  AxisName axis;
  int64_t major = 1;
  int64_t size = 1;

  bool overlaps(const AxisPart &other) const;
  auto operator<=>(const AxisPart &) const = default;
};

/// Digits, most significant first. Read as one number, they are a device's
/// index among the devices that differ only in those digits.
using Axes = llvm::SmallVector<AxisPart, 4>;

inline std::strong_ordering operator<=>(const Axes &first, const Axes &second) {
  return std::lexicographical_compare_three_way(first.begin(), first.end(),
                                                second.begin(), second.end());
}

/// The number of devices that `axes` tell apart.
int64_t sizeOf(const Axes &axes);

/// `major` and then `minor`, without parts of size 1 and with neighbouring
/// digits of one axis joined, so that equal indices compare equal.
Axes join(const Axes &major, const Axes &minor = {});

/// Like `join`, for sets: the order of the parts does not matter.
Axes unite(const Axes &first, const Axes &second = {});

/// The digits of `axes`, in their order, that are in none of `removed`.
Axes without(const Axes &axes, const Axes &removed);

/// `axes`, less every part of `axis`.
Axes withoutAxis(const Axes &axes, AxisName axis);

bool usesAxis(const Axes &axes, AxisName axis);
bool overlaps(const Axes &axes, const AxisPart &part);

/// `{dp:2, tp:(2)2}`
std::string toString(const Axes &axes);

/// Ranks are numbered row-major, so the last axis joins neighbouring devices.
struct Mesh {
  /// Whole axes, whose `major` is 1.
  Axes axes;

  /// 1 for an axis that the mesh lacks.
  int64_t sizeOf(AxisName axis) const;
  /// The distance between the ranks of two devices that differ by 1 in `part`.
  int64_t strideOf(const AxisPart &part) const;
  /// A rank's index on `parts`.
  int64_t indexOf(int64_t rank, const Axes &parts) const;

  bool operator==(const Mesh &) const = default;
};

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_MESH_H
