// How one global tensor lies on a mesh.

#ifndef KERF_DIALECTS_LAYOUT_SHARDING_H
#define KERF_DIALECTS_LAYOUT_SHARDING_H

#include "dialects/layout/Mesh.h"

namespace kerf {

using Shape = std::vector<int64_t>;

int64_t elementsOf(const Shape &shape);

inline int64_t ceilDiv(int64_t size, int64_t parts) {
  return (size + parts - 1) / parts;
}

enum class Combiner : uint8_t { Sum, Max };

/// Each dimension is cut into equal chunks, one for each index on its axes. A
/// size that does not divide is padded up, so 5 over 4 devices is 2, 2, 1 and 0
/// elements in chunks of 2; padding may hold anything. Over the `partial` axes
/// the tensor is the sum (or maximum) of what the devices hold, and over all
/// other axes they hold copies.
struct Sharding {
  std::vector<Axes> dims;
  Axes partial;
  Combiner combiner = Combiner::Sum;

  static Sharding replicated(size_t rank) {
    return {std::vector<Axes>(rank), {}, Combiner::Sum};
  }

  Shape localShape(const Shape &shape) const;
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
