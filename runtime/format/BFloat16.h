// Conversions between f32 and its upper half, bf16.

#ifndef KERF_RUNTIME_FORMAT_BFLOAT16_H
#define KERF_RUNTIME_FORMAT_BFLOAT16_H

#include <bit>
#include <cstdint>

namespace kerf::format {

inline float fromBFloat16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

/// Rounds to the nearest, and ties to even.
inline uint16_t toBFloat16(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  // Rounding could carry a NaN's payload into infinity.
  bool isNan = (bits & 0x7fffffff) > 0x7f800000;
  return (isNan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_BFLOAT16_H
