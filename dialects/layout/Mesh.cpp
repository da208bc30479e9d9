#include "dialects/layout/Mesh.h"

#include <algorithm>

namespace kerf {

bool AxisPart::overlaps(const AxisPart &other) const {
  return axis == other.axis && other.major % (major * size) != 0 &&
         major % (other.major * other.size) != 0;
}

int64_t sizeOf(const Axes &axes) {
  int64_t size = 1;
  for (const AxisPart &part : axes)
    size *= part.size;
  return size;
}

Axes join(const Axes &major, const Axes &minor) {
  Axes joined;
  for (const Axes *axes : {&major, &minor})
    for (const AxisPart &part : *axes) {
      if (part.size == 1)
        continue;
      if (!joined.empty() && joined.back().axis == part.axis &&
          joined.back().major * joined.back().size == part.major)
        joined.back().size *= part.size;
      else
        joined.push_back(part);
    }
  return joined;
}

Axes unite(const Axes &first, const Axes &second) {
  Axes all = first;
  all.insert(all.end(), second.begin(), second.end());
  std::ranges::sort(all);
  return join(all);
}

Axes without(const Axes &axes, const Axes &removed) {
  Axes rest = axes;
  for (const AxisPart &cut : removed) {
    Axes pieces;
    for (const AxisPart &part : rest) {
      if (!part.overlaps(cut)) {
        pieces.push_back(part);
        continue;
      }
      int64_t end = part.major * part.size, cutEnd = cut.major * cut.size;
      if (cut.major % part.major == 0 && end % cut.major == 0)
        pieces.push_back({part.axis, part.major, cut.major / part.major});
      if (end % cutEnd == 0 && cutEnd % part.major == 0)
        pieces.push_back({part.axis, cutEnd, end / cutEnd});
    }
    rest = join(pieces);
  }
  return rest;
}

bool overlaps(const Axes &axes, const AxisPart &part) {
  return std::ranges::any_of(
      axes, [&](const AxisPart &other) { return other.overlaps(part); });
}

Axes withoutAxis(const Axes &axes, AxisName axis) {
  Axes rest;
  for (const AxisPart &part : axes)
    if (part.axis != axis)
      rest.push_back(part);
  return rest;
}

bool usesAxis(const Axes &axes, AxisName axis) {
  return std::ranges::any_of(
      axes, [&](const AxisPart &part) { return part.axis == axis; });
}

std::string toString(const Axes &axes) {
  std::string text = "{";
  for (const AxisPart &part : axes) {
    if (text.size() > 1)
      text += ", ";
    text += part.axis.str() + ":";
    if (part.major > 1)
      text += "(" + std::to_string(part.major) + ")";
    text += std::to_string(part.size);
  }
  return text + "}";
}

int64_t Mesh::sizeOf(AxisName axis) const {
  auto found = std::ranges::find(axes, axis, &AxisPart::axis);
  return found == axes.end() ? 1 : found->size;
}

int64_t Mesh::strideOf(const AxisPart &part) const {
  int64_t stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    stride *= axis->size;
    if (axis->axis == part.axis)
      break;
  }
  return stride / (part.major * part.size);
}

int64_t Mesh::indexOf(int64_t rank, const Axes &parts) const {
  int64_t index = 0;
  for (const AxisPart &part : parts)
    index = index * part.size + rank / strideOf(part) % part.size;
  return index;
}

} // namespace kerf
