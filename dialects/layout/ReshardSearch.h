// The shortest path between two shardings, among those that their digits make.

#ifndef KERF_DIALECTS_LAYOUT_RESHARDSEARCH_H
#define KERF_DIALECTS_LAYOUT_RESHARDSEARCH_H

#include "dialects/layout/Reshard.h"

namespace kerf {

/// A tensor of rank 5 has 458 shardings on three digits, and 43,000 on five.
inline constexpr size_t kMostSearchedDigits = 5;

/// The parts of `from` and `to` are digits: no step takes one apart. Two digits
/// may overlap, but are then never in use together.
struct ReshardProblem {
  Shape shape;
  Sharding from, to;

  /// Each once.
  Axes digits() const;
  auto operator<=>(const ReshardProblem &) const = default;
};

/// The cheapest steps, in the sense of `reshard`.
std::vector<ReshardStep> searchReshard(const ReshardProblem &problem);

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_RESHARDSEARCH_H
