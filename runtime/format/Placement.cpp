#include "runtime/format/Placement.h"

#include <algorithm>

namespace kerf::format {
namespace {

/// A digit of a place's number, `micro * ranks + rank`.
struct Digit {
  int64_t stride = 1, size = 1;
  int64_t of(int64_t number) const { return number / stride % size; }
};

int64_t numberOf(const Place &place) {
  return place.micro * rankCount(place.manifest) + place.rank;
}

/// An axis that the mesh lacks has size 1.
Digit digitOf(const Manifest &manifest, const std::string &name) {
  int64_t stride = rankCount(manifest);
  if (name == kMicroAxis)
    return {stride, manifest.microBatches};
  for (const MeshAxis &axis : manifest.mesh) {
    stride /= axis.size;
    if (axis.name == name)
      return {stride, axis.size};
  }
  return {};
}

Digit digitOf(const Manifest &manifest, const AxisPart &part) {
  Digit axis = digitOf(manifest, part.axis);
  return {axis.stride * (axis.size / (part.major * part.size)), part.size};
}

int64_t clearDigits(const Manifest &manifest, int64_t number,
                    const Axes &axes) {
  for (const AxisPart &part : axes) {
    Digit digit = digitOf(manifest, part);
    number -= digit.of(number) * digit.stride;
  }
  return number;
}

int64_t sizeOf(const Axes &axes) {
  int64_t size = 1;
  for (const AxisPart &part : axes)
    size *= part.size;
  return size;
}

} // namespace

int64_t elementCount(const Shape &shape) {
  int64_t count = 1;
  for (int64_t size : shape)
    count *= size;
  return count;
}

Shape rowMajorStrides(const Shape &shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d)
    strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

std::string toString(const Shape &shape) {
  std::string text;
  for (int64_t size : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

int64_t rankCount(const Manifest &manifest) {
  int64_t count = 1;
  for (const MeshAxis &axis : manifest.mesh)
    count *= axis.size;
  return count;
}

int64_t Place::stage() const { return digitOf(manifest, kStageAxis).of(rank); }

int64_t Place::peer(int64_t stage) const {
  Digit digit = digitOf(manifest, kStageAxis);
  return rank + (stage - digit.of(rank)) * digit.stride;
}

int64_t Place::index(const Axes &axes) const {
  int64_t index = 0;
  for (const AxisPart &part : axes)
    index = index * part.size + digitOf(manifest, part).of(numberOf(*this));
  return index;
}

bool Place::isFirstApartFrom(const Axes &axes) const {
  return clearDigits(manifest, numberOf({manifest, peer(0), micro}), axes) == 0;
}

Membership membership(const Place &place, const Group &group) {
  if (group.stages.empty())
    return {clearDigits(place.manifest, place.rank, group.axes),
            place.index(group.axes)};
  auto stage = std::ranges::find(group.stages, place.stage());
  if (stage == group.stages.end())
    return {};
  return {clearDigits(place.manifest, place.peer(0), group.axes),
          (stage - group.stages.begin()) * sizeOf(group.axes) +
              place.index(group.axes)};
}

bool spansStages(const Group &group) {
  return group.stages.size() > 1 ||
         std::ranges::any_of(group.axes, [](const AxisPart &part) {
           return part.axis == kStageAxis && part.size > 1;
         });
}

int64_t groupSize(const Group &group) {
  return sizeOf(group.axes) * std::max<int64_t>(1, std::ssize(group.stages));
}

} // namespace kerf::format
