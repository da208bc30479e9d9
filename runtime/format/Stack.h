// The tensors that files hold for a weight: itself or, if it is stacked, one
// for each index of its first dimension.

#ifndef KERF_RUNTIME_FORMAT_STACK_H
#define KERF_RUNTIME_FORMAT_STACK_H

#include "runtime/format/Pieces.h"

#include <string_view>
#include <utility>

namespace kerf::format {

/// Stands for the index in the names of a stacked weight.
inline constexpr std::string_view kStackIndex = "{}";

inline std::string nameInStack(std::string name, int64_t index) {
  size_t at = name.find(kStackIndex);
  return at == std::string::npos
             ? name
             : name.replace(at, kStackIndex.size(), std::to_string(index));
}

inline std::string storedNameOf(const Weight &weight, int64_t index) {
  return weight.stacked ? nameInStack(weight.name, index) : weight.name;
}

inline std::vector<Weight> storedTensorsOf(const Weight &weight) {
  if (!weight.stacked)
    return {weight};
  std::vector<Weight> tensors;
  for (int64_t index = 0; index < weight.shape.front(); ++index) {
    Weight &tensor = tensors.emplace_back(
        Weight{nameInStack(weight.name, index),
               weight.aliases,
               {weight.shape.begin() + 1, weight.shape.end()}});
    for (std::string &alias : tensor.aliases)
      alias = nameInStack(alias, index);
  }
  return tensors;
}

/// Cuts a box of `weight` into boxes of its stored tensors, each with that
/// tensor's index.
inline std::vector<std::pair<int64_t, Box>> storedBoxesOf(const Weight &weight,
                                                          Box box) {
  if (!weight.stacked)
    return {{0, std::move(box)}};
  Box::Dimension stack = box.dimensions.front();
  box.dimensions.erase(box.dimensions.begin());
  std::vector<std::pair<int64_t, Box>> boxes;
  for (int64_t i = 0; i < stack.count; ++i) {
    boxes.emplace_back(stack.start + i, box);
    box.localOffset += stack.localStride;
  }
  return boxes;
}

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_STACK_H
