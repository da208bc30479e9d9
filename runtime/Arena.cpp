#include "runtime/Arena.h"

#include "runtime/format/BFloat16.h"
#include "runtime/format/Placement.h"

#include <algorithm>
#include <cstring>

namespace kerf::runtime {

using format::Buffer;
using format::DType;

template <typename Value>
void Arena::convertAndStore(const Buffer &buffer, int64_t slot,
                            std::span<const Value> values,
                            int64_t first) const {
  auto upload = [&](std::span<const std::byte> bytes) {
    if (!bytes.empty())
      backend.upload(address(buffer, slot, first), bytes.data(),
                     std::ssize(bytes));
  };
  auto convert = [&](auto function) {
    std::vector<decltype(function(Value{}))> converted(values.size());
    std::ranges::transform(values, converted.begin(), function);
    upload(std::as_bytes(std::span(converted)));
  };
  switch (buffer.type) {
  case DType::F32:
    if (std::is_same_v<Value, float>)
      return upload(std::as_bytes(values));
    return convert([](Value x) { return static_cast<float>(x); });
  case DType::BF16:
    return convert(
        [](Value x) { return format::toBFloat16(static_cast<float>(x)); });
  case DType::I32:
    return convert([](Value x) { return static_cast<int32_t>(x); });
  case DType::Bool:
    return convert([](Value x) { return static_cast<uint8_t>(x != 0); });
  }
}

void Arena::store(const Buffer &buffer, int64_t slot,
                  std::span<const float> values, int64_t first) const {
  convertAndStore(buffer, slot, values, first);
}

void Arena::store(const Buffer &buffer, int64_t slot,
                  std::span<const int64_t> values, int64_t first) const {
  convertAndStore(buffer, slot, values, first);
}

std::vector<std::byte> Arena::fetch(const Buffer &buffer, int64_t slot,
                                    int64_t first, int64_t count) const {
  std::vector<std::byte> bytes(count * elementBytes(hostType(buffer.type)));
  if (count == 0)
    return bytes;
  if (buffer.type != DType::BF16) {
    backend.download(bytes.data(), address(buffer, slot, first),
                     std::ssize(bytes));
    return bytes;
  }
  std::vector<uint16_t> halves(count);
  backend.download(halves.data(), address(buffer, slot, first),
                   count * elementBytes(buffer.type));
  for (int64_t i = 0; i < count; ++i) {
    float value = format::fromBFloat16(halves[i]);
    std::memcpy(&bytes[i * sizeof value], &value, sizeof value);
  }
  return bytes;
}

} // namespace kerf::runtime
