#include "runtime/Initializer.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kerf::runtime {
namespace {

/// Uniform in (-1, 1): the output of SplitMix64 at `position`.
float uniformAt(uint64_t key, uint64_t position) {
  uint64_t bits = key + position * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  // An odd multiple of 2^-24 is exact in f32, and never ±1.
  auto odd = static_cast<int32_t>(bits >> 39 | 1) - (1 << 24);
  return static_cast<float>(odd) * 0x1p-24F;
}

float polynomial(const std::array<float, 9> &coefficients, float x) {
  float sum = 0;
  for (float coefficient : coefficients)
    sum = sum * x + coefficient;
  return sum;
}

/// Mike Giles's single-precision approximation. It turns one uniform number
/// into a normal one with a logarithm and no trigonometry.
float inverseErf(float x) {
  constexpr std::array kCentre = {
      2.81022636e-08F,  3.43273939e-07F, -3.5233877e-06F,
      -4.39150654e-06F, 0.00021858087F,  -0.00125372503F,
      -0.00417768164F,  0.246640727F,    1.50140941F};
  constexpr std::array kTail = {
      -0.000200214257F, 0.000100950558F, 0.00134934322F,
      -0.00367342844F,  0.00573950773F,  -0.0076224613F,
      0.00943887047F,   1.00167406F,     2.83297682F};
  float w = -std::log((1 - x) * (1 + x));
  return x * (w < 5 ? polynomial(kCentre, w - 2.5F)
                    : polynomial(kTail, std::sqrt(w) - 3));
}

} // namespace

uint64_t streamKey(uint64_t seed, std::string_view name) {
  return XXH64(name.data(), name.size(), seed);
}

void drawElements(const format::Initializer &initializer, uint64_t key,
                  format::ElementRun run, float *target) {
  using enum format::Initializer::Kind;
  auto value = static_cast<float>(initializer.value);
  if (initializer.kind == Constant) {
    std::fill_n(target, run.count, value);
    return;
  }
  for (int64_t i = 0; i < run.count; ++i) {
    float x = uniformAt(key, run.first + i * run.stride);
    if (initializer.kind == Normal)
      x = std::numbers::sqrt2_v<float> * inverseErf(x);
    target[i] = value * x;
  }
}

} // namespace kerf::runtime
