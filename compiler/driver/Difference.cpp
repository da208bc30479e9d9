#include "compiler/driver/Difference.h"

#include <algorithm>
#include <cmath>

namespace kerf::driver {
namespace {

struct Extremes {
  double error = 0, scale = 0;

  void add(double actual, double expected) {
    if (!std::isfinite(actual) || !std::isfinite(expected)) {
      error = INFINITY;
      return;
    }
    error = std::max(error, std::abs(actual - expected));
    scale = std::max(scale, std::abs(expected));
  }

  double relativeError(double leastScale) const {
    return error == 0 ? 0 : error / std::max(scale, leastScale);
  }
};

} // namespace

std::vector<Difference> compareTensors(const format::TensorViews &actual,
                                       const format::TensorViews &expected,
                                       double floorShare) {
  std::map<std::string, Extremes> extremes;
  for (const format::TensorViews *side : {&actual, &expected})
    for (const auto &[name, tensor] : *side)
      extremes[name].error = INFINITY;

  double largest = 0;
  for (const auto &[name, tensor] : expected) {
    auto other = actual.find(name);
    if (other == actual.end() || other->second.shape != tensor.shape)
      continue;
    std::vector<float> got = toFloats(other->second), wanted = toFloats(tensor);
    Extremes found;
    for (size_t i = 0; i < wanted.size(); ++i)
      found.add(got[i], wanted[i]);
    extremes[name] = found;
    largest = std::max(largest, found.scale);
  }

  std::vector<Difference> differences;
  differences.reserve(extremes.size());
  for (const auto &[name, found] : extremes)
    differences.push_back({name, found.relativeError(floorShare * largest)});
  return differences;
}

double relativeError(double actual, double expected) {
  Extremes found;
  found.add(actual, expected);
  return found.relativeError(0);
}

} // namespace kerf::driver
