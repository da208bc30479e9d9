// The conversions that Safetensors.h declares.

#include "runtime/format/BFloat16.h"
#include "runtime/format/Error.h"
#include "runtime/format/Placement.h"
#include "runtime/format/Safetensors.h"

#include <algorithm>
#include <cstring>
#include <functional>

namespace kerf::format {
namespace {

static_assert(std::endian::native == std::endian::little);

float fromHalf(uint16_t bits) {
  uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  uint32_t rest = bits & 0x7fffU;
  float magnitude;
  if (rest < 0x400) // Subnormal.
    magnitude = static_cast<float>(rest) * 0x1p-24F;
  else if (rest < 0x7c00)
    magnitude = std::bit_cast<float>((rest << 13) + ((127 - 15) << 23));
  else // Infinity or NaN.
    magnitude = std::bit_cast<float>(rest << 13 | 0x7f800000);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | sign);
}

template <typename Stored, typename Value, typename Decode = std::identity>
void readAs(const TensorView &tensor, ElementRun run, Value *target,
            Decode decode = {}) {
  const std::byte *source = tensor.bytes.data() + run.first * sizeof(Stored);
  bool isBigEndian = tensor.dtype.starts_with('>');
  for (int64_t i = 0; i < run.count; ++i) {
    std::array<std::byte, sizeof(Stored)> bytes;
    std::memcpy(bytes.data(), source + i * run.stride * sizeof(Stored),
                sizeof(Stored));
    if (isBigEndian)
      std::ranges::reverse(bytes);
    auto stored = std::bit_cast<Stored>(bytes);
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): I8 is a number.
    target[i] = static_cast<Value>(decode(stored));
  }
}

template <typename Value>
void read(const TensorView &tensor, ElementRun run, Value *target) {
  std::string_view dtype = tensor.dtype;
  // As `parseNpy` marks big-endian integers.
  if (dtype.starts_with('>'))
    dtype.remove_prefix(1);
  if (dtype == "F32")
    readAs<float>(tensor, run, target);
  else if (dtype == "BF16")
    readAs<uint16_t>(tensor, run, target,
                     [](uint16_t bits) { return fromBFloat16(bits); });
  else if (dtype == "F16")
    readAs<uint16_t>(tensor, run, target,
                     [](uint16_t bits) { return fromHalf(bits); });
  else if (dtype == "F64")
    readAs<double>(tensor, run, target);
  else if (dtype == "I64")
    readAs<int64_t>(tensor, run, target);
  else if (dtype == "I32")
    readAs<int32_t>(tensor, run, target);
  else if (dtype == "I16")
    readAs<int16_t>(tensor, run, target);
  else if (dtype == "I8")
    readAs<int8_t>(tensor, run, target);
  else if (dtype == "U64")
    readAs<uint64_t>(tensor, run, target);
  else if (dtype == "U32")
    readAs<uint32_t>(tensor, run, target);
  else if (dtype == "U16")
    readAs<uint16_t>(tensor, run, target);
  else if (dtype == "U8" || dtype == "BOOL")
    readAs<uint8_t>(tensor, run, target);
  else
    throw InputError("cannot convert a tensor of type " + tensor.dtype);
}

} // namespace

ElementClass classify(const std::string &dtype) {
  for (const char *name : {"F32", "BF16", "F16", "F64"})
    if (dtype == name)
      return ElementClass::Float;
  for (const char *name :
       {"I64", "I32", "I16", "I8", "U64", "U32", "U16", "U8", "BOOL"})
    if (dtype == name)
      return ElementClass::Integer;
  return ElementClass::Other;
}

std::string dtypeName(DType type) {
  constexpr std::array kNames = {"F32", "BF16", "I32", "BOOL"};
  return kNames.at(static_cast<size_t>(type));
}

void readElements(const TensorView &tensor, ElementRun run, float *target) {
  read(tensor, run, target);
}

void readElements(const TensorView &tensor, ElementRun run, int64_t *target) {
  read(tensor, run, target);
}

std::vector<float> toFloats(const TensorView &tensor) {
  int64_t count = elementCount(tensor.shape);
  std::vector<float> values(count);
  read(tensor, {0, 1, count}, values.data());
  return values;
}

} // namespace kerf::format
