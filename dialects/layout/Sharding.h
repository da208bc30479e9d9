// How one global tensor lies on a mesh.

#ifndef KERF_DIALECTS_LAYOUT_SHARDING_H
#define KERF_DIALECTS_LAYOUT_SHARDING_H

#include "dialects/layout/Mesh.h"

namespace kerf {

using Shape = std::vector<int64_t>;

int64_t elementsOf(const Shape &shape);

inline double real(int64_t count) { return static_cast<double>(count); }

inline int64_t ceilDiv(int64_t size, int64_t parts) {
  return (size + parts - 1) / parts;
}

enum class Combiner : uint8_t { Sum, Max };

/// Each part of a dimension's axes cuts what the parts before it leave into
/// equal chunks. A size that does not divide is padded up, and padding may hold
/// anything: 6 over `{tp:4}` is 2, 2, 2 and 0 elements, and over `{dp:2, tp:2}`
/// it is 2, 1, 2 and 1, both in chunks of 2.
///
/// The `cp` axis is folded, which evens out causal attention: device i of n has
/// its chunk's first half (rounded up) at place i among the first halves, and
/// the rest at place n-1-i among the second halves that follow those.
///
///     position  0 1 2 3 4 5 6 7 8 9 10 11
///     cp:3      0 0 1 1 2 2 2 2 1 1  0  0
///
/// Over the `partial` axes the tensor is the sum (or maximum) of what the
/// devices hold, and over all other axes they hold copies.
struct Sharding {
  std::vector<Axes> dims;
  Axes partial;
  Combiner combiner = Combiner::Sum;

  static Sharding replicated(size_t rank) {
    return {std::vector<Axes>(rank), {}, Combiner::Sum};
  }

  Shape localShape(const Shape &shape) const;
  int64_t localElements(const Shape &shape) const;
  bool isPadded(const Shape &shape, size_t dim) const;
  bool isReplicated() const;
  /// Whether no part of an axis is used twice.
  bool isValid() const;

  auto operator<=>(const Sharding &) const = default;
};

/// `[{dp:2}, {}], sum {tp:4}`
std::string toString(const Sharding &sharding);

/// Whether no two of `parts` overlap.
bool areDisjoint(const Axes &parts);

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_SHARDING_H
