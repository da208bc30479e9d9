#include "dialects/layout/Sharding.h"

#include <algorithm>

namespace kerf {

int64_t elementsOf(const Shape &shape) {
  int64_t elements = 1;
  for (int64_t size : shape)
    elements *= size;
  return elements;
}

Shape Sharding::localShape(const Shape &shape) const {
  Shape local = shape;
  for (size_t dim = 0; dim < dims.size(); ++dim)
    local[dim] = ceilDiv(shape[dim], sizeOf(dims[dim]));
  return local;
}

int64_t Sharding::localElements(const Shape &shape) const {
  int64_t elements = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    elements *= dim < dims.size() && !dims[dim].empty()
                    ? ceilDiv(shape[dim], sizeOf(dims[dim]))
                    : shape[dim];
  return elements;
}

bool Sharding::isPadded(const Shape &shape, size_t dim) const {
  return shape[dim] % sizeOf(dims[dim]) != 0;
}

bool Sharding::isReplicated() const {
  return partial.empty() &&
         std::ranges::all_of(dims, [](auto &axes) { return axes.empty(); });
}

bool Sharding::isValid() const {
  Axes used = partial;
  for (const Axes &axes : dims)
    used.insert(used.end(), axes.begin(), axes.end());
  return areDisjoint(used);
}

bool areDisjoint(const Axes &parts) {
  for (size_t i = 0; i < parts.size(); ++i)
    for (size_t j = 0; j < i; ++j)
      if (parts[i].overlaps(parts[j]))
        return false;
  return true;
}

std::string toString(const Sharding &sharding) {
  std::string text = "[";
  for (const Axes &axes : sharding.dims)
    text += (text.size() > 1 ? ", " : "") + toString(axes);
  text += "]";
  if (!sharding.partial.empty())
    text += (sharding.combiner == Combiner::Sum ? ", sum " : ", max ") +
            toString(sharding.partial);
  return text;
}

} // namespace kerf
