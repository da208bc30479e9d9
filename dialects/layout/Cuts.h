// Which chunks some axes make of a dimension, whatever the axes are called.

#ifndef KERF_DIALECTS_LAYOUT_CUTS_H
#define KERF_DIALECTS_LAYOUT_CUTS_H

#include "dialects/layout/Sharding.h"

namespace kerf {

/// Nested cuts, as few as give the same chunks. Over `{dp:2, tp:2}`, 8 is cut
/// as it is over `{tp:4}`, once into four; 6 is cut twice into two, since each
/// half is padded. Two lists of axes with equal `Cuts` give the device with a
/// given index the same chunk.
///
/// A collective pads or trims only the end of its buffer, and so makes or
/// undoes one cut: `axes` can follow `kept` in one step if, and only if,
/// `Cuts(size, kept).then(axes) == Cuts(size, join(kept, axes))`.
class Cuts {
public:
  /// For joined `axes`.
  Cuts(int64_t size, const Axes &axes) : size(size), chunk(size) {
    for (const AxisPart &part : axes)
      add(part.size, part.axis == kContextAxis);
  }

  /// With one more cut, over all of `axes` at once.
  Cuts then(const Axes &axes) const {
    Cuts more = *this;
    more.add(sizeOf(axes), axes.size() == 1 && axes[0].axis == kContextAxis);
    return more;
  }

  auto operator<=>(const Cuts &) const = default;

private:
  struct Cut {
    int64_t count;
    bool isFolded;
    auto operator<=>(const Cut &) const = default;
  };

  void add(int64_t count, bool isFolded) {
    // A single element stays with the first device, however it is padded.
    if (!cuts.empty() && !cuts.back().isFolded && !isFolded &&
        (chunk % count == 0 || size == 1)) {
      cuts.back().count *= count;
    } else {
      cuts.push_back({count, isFolded});
      size = chunk;
    }
    chunk = ceilDiv(chunk, count);
  }

  /// What the last cut divides, and what it leaves.
  int64_t size, chunk;
  std::vector<Cut> cuts;
};

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_CUTS_H
