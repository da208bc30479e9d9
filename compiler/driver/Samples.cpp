#include "compiler/driver/Samples.h"

#include "runtime/format/Placement.h"
#include "runtime/format/Safetensors.h"
#include "runtime/format/Stack.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <numbers>
#include <random>

namespace kerf::driver {
namespace {

using format::Initializer;

/// Tensors on their way into one file.
class Drawing {
public:
  explicit Drawing(uint64_t seed) : random(seed) {}

  /// Uniform within `bound` of `centre`.
  void floats(const std::string &name, const format::Shape &shape,
              double centre, double bound) {
    std::vector<float> &values =
        floatData.emplace_back(format::elementCount(shape));
    for (float &value : values)
      value = static_cast<float>(centre + bound * (2 * fraction() - 1));
    tensors[name] = {"F32", shape, std::as_bytes(std::span(values))};
  }

  void integers(const format::Input &input) {
    std::vector<int32_t> &values =
        integerData.emplace_back(format::elementCount(input.shape));
    for (int32_t &value : values)
      value = static_cast<int32_t>(integer(input));
    // Even a tiny batch has labels that count, and one names the last class,
    // which lies beside the padding of a split that does not divide.
    if (input.limit)
      values.back() = values[values.size() / 2] =
          static_cast<int32_t>(*input.limit - 1);
    tensors[input.name] = {"I32", input.shape,
                           std::as_bytes(std::span(values))};
  }

  void write(const std::filesystem::path &path) const {
    writeSafetensors(path, tensors);
  }

private:
  double fraction() { return static_cast<double>(random() >> 11) * 0x1p-53; }

  int64_t integer(const format::Input &input) {
    bool isLeftOut = fraction() < 0.2;
    if (input.ignored && isLeftOut)
      return *input.ignored;
    if (input.limit)
      return static_cast<int64_t>(random() % *input.limit);
    return isLeftOut ? 0 : std::llround(input.defaultValue.value_or(1));
  }

  std::mt19937_64 random;
  std::list<std::vector<float>> floatData;
  std::list<std::vector<int32_t>> integerData;
  format::TensorViews tensors;
};

} // namespace

void drawWeights(const format::Manifest &manifest, uint64_t seed,
                 const std::filesystem::path &path) {
  std::vector<Initializer> initializers(manifest.weights.size());
  for (const format::Stage &stage : manifest.stages)
    for (const format::Parameter &parameter : stage.parameters)
      initializers[parameter.weight] = parameter.initializer;

  Drawing drawing(seed);
  for (size_t i = 0; i < initializers.size(); ++i)
    for (const format::Weight &weight : storedTensorsOf(manifest.weights[i])) {
      auto [kind, value] = initializers[i];
      if (kind == Initializer::Kind::Constant)
        drawing.floats(weight.name, weight.shape, value,
                       value == 0 ? 0.02 : 0.2 * value);
      else
        drawing.floats(weight.name, weight.shape, 0,
                       kind == Initializer::Kind::Normal
                           ? std::numbers::sqrt3 * value
                           : value);
    }
  drawing.write(path);
}

void drawInputs(const format::Manifest &manifest, uint64_t seed,
                const std::filesystem::path &path) {
  Drawing drawing(~seed);
  for (const format::Input &input : manifest.inputs) {
    if (!input.unlessDefault.empty())
      continue;
    if (isFloat(input.type))
      drawing.floats(input.name, input.shape, input.defaultValue.value_or(0),
                     1);
    else
      drawing.integers(input);
  }
  drawing.write(path);
}

} // namespace kerf::driver
