// Everything here is inlined into one entry point for each instruction set, as
// the runtime itself is built for the oldest processor.

#include "runtime/cpu/Tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#define KERF_INLINE [[gnu::always_inline]] inline

namespace kerf::runtime::cpu {
namespace {

template <int Width>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from an alias.
  typedef float Type __attribute__((vector_size(4 * Width), aligned(4)));
};

/// A block of the product whose sums stay in registers.
template <int Width, int Rows, int Vectors>
KERF_INLINE void multiplyBlock(const TileProduct &p, int64_t row,
                               int64_t column) {
  using Vector = typename VectorOf<Width>::Type;
  const float *a = p.a + row * p.aRowStride;
  const float *b = p.b + column;
  Vector sums[Rows][Vectors] = {};
  for (int64_t k = 0; k < p.depth; ++k, a += p.aDepthStride, b += p.columns)
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] +=
            a[r * p.aRowStride] * reinterpret_cast<const Vector *>(b)[v];

#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    auto *c = reinterpret_cast<Vector *>(p.c + (row + r) * p.columns + column);
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v)
      c[v] = p.accumulate ? c[v] + sums[r][v] : sums[r][v];
  }
}

/// Covers the columns from `column` on with the widest blocks that fit.
template <int Width, int Vectors>
KERF_INLINE void multiplyColumns(TileProduct p, int64_t column = 0) {
  constexpr int kColumns = Width * Vectors;
  for (; column + kColumns <= p.columns; column += kColumns) {
    int64_t row = 0;
    for (; row + 6 <= p.rows; row += 6)
      multiplyBlock<Width, 6, Vectors>(p, row, column);
    for (; row + 4 <= p.rows; row += 4)
      multiplyBlock<Width, 4, Vectors>(p, row, column);
    for (; row < p.rows; ++row)
      multiplyBlock<Width, 1, Vectors>(p, row, column);
  }
  if constexpr (kColumns > kColumnMultiple)
    multiplyColumns<Width, Vectors / 2>(p, column);
}

/// e^x for x up to a little above 0, within two units in the last place. It has
/// no branch, so loops over it vectorise. What is near enough to 0 to breed
/// slow subnormal products becomes 0.
KERF_INLINE float exponential(float x) {
  // Adding this leaves the nearest integer in the low bits.
  constexpr float kRound = 0x1.8p23F;
  float rounded = x * 1.44269504F + kRound;
  float n = rounded - kRound;
  // x = n·ln 2 + r, with ln 2 in two parts so that the first product is exact.
  float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  float series = 1.0F / 5040;
  series = series * r + 1.0F / 720;
  series = series * r + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  series = series * r + 1;
  series = series * r + 1;
  uint32_t power = (std::bit_cast<uint32_t>(rounded) + 127) << 23;
  return x < -70 ? 0 : series * std::bit_cast<float>(power);
}

/// Near 0, where 1 - e^x would lose its digits, this is Taylor's series.
KERF_INLINE float hyperbolicTangent(float x) {
  float square = x * x, series = 62.0F / 2835;
  series = series * square - 17.0F / 315;
  series = series * square + 2.0F / 15;
  series = series * square - 1.0F / 3;
  float e = exponential(-2 * std::fabs(x));
  return square < 0.09F ? x + x * square * series
                        : std::copysign((1 - e) / (1 + e), x);
}

KERF_INLINE void capAndHide(ScoreTile scores) {
  if (scores.softcap > 0) {
    float inverse = 1 / scores.softcap;
#pragma omp simd
    for (int64_t i = 0; i < scores.keys * kLanes; ++i)
      scores.values[i] =
          scores.softcap * hyperbolicTangent(scores.values[i] * inverse);
  }
  for (int64_t key = 0; key < scores.keys; ++key) {
    auto laneAt = [&](int64_t offset) {
      return static_cast<int>(
          std::clamp<int64_t>(scores.diagonal + key + offset, 0, kLanes));
    };
    int first = laneAt(0), end = laneAt(scores.window);
    if (first == 0 && end == kLanes)
      continue;
    float *row = scores.values + key * kLanes;
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane)
      row[lane] = lane < first || lane >= end
                      ? -std::numeric_limits<float>::infinity()
                      : row[lane];
  }
}

KERF_INLINE void softmax(ScoreTile scores, float *maximum, float *sum,
                         float *result, int64_t headSize) {
  capAndHide(scores);
  float *end = scores.values + scores.keys * kLanes;
  alignas(64) float highest[kLanes], rescale[kLanes], total[kLanes];
  std::memcpy(highest, maximum, sizeof highest);
  for (float *row = scores.values; row != end; row += kLanes)
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane)
      highest[lane] = row[lane] > highest[lane] ? row[lane] : highest[lane];

#pragma omp simd
  for (int lane = 0; lane < kLanes; ++lane) {
    rescale[lane] = exponential(maximum[lane] - highest[lane]);
    total[lane] = sum[lane] * rescale[lane];
  }
  for (float *row = scores.values; row != end; row += kLanes)
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      row[lane] = exponential(row[lane] - highest[lane]);
      total[lane] += row[lane];
    }
  for (int64_t d = 0; d < headSize; ++d)
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane)
      result[d * kLanes + lane] *= rescale[lane];
  std::memcpy(maximum, highest, sizeof highest);
  std::memcpy(sum, total, sizeof total);
}

KERF_INLINE void softmaxGradient(ScoreTile scores, float *gradient,
                                 const float *logSumExp, const float *delta) {
  capAndHide(scores);
  float inverse = scores.softcap > 0 ? 1 / scores.softcap : 0;
  for (int64_t row = 0; row < scores.keys * kLanes; row += kLanes)
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      float score = scores.values[row + lane];
      float p = exponential(score - logSumExp[lane]);
      // The slope of tanh is 1 - tanh². A hidden score must not make it ∞.
      float capped = p > 0 ? score * inverse : 0;
      scores.values[row + lane] = p;
      gradient[row + lane] =
          p * (gradient[row + lane] - delta[lane]) * (1 - capped * capped);
    }
}

KERF_INLINE void drop(float *values, int64_t firstKey, int64_t keys,
                      const uint32_t *seeds, AttentionDropout dropout) {
  for (int64_t key = firstKey; key < firstKey + keys; ++key, values += kLanes)
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane)
      values[lane] *= dropout.keeps(seeds[lane], static_cast<uint32_t>(key))
                          ? dropout.scale
                          : 0;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define KERF_TILE_KERNELS(TARGET, WIDTH, VECTORS)                              \
  TileKernels {                                                                \
    [](const TileProduct &product)                                             \
        TARGET { multiplyColumns<WIDTH, VECTORS>(product); },                  \
        [](ScoreTile scores, float *maximum, float *sum, float *result,        \
           int64_t headSize)                                                   \
            TARGET { softmax(scores, maximum, sum, result, headSize); },       \
        [](ScoreTile scores, float *gradient, const float *logSumExp,          \
           const float *delta)                                                 \
            TARGET { softmaxGradient(scores, gradient, logSumExp, delta); },   \
        [](float *values, int64_t firstKey, int64_t keys,                      \
           const uint32_t *seeds, AttentionDropout dropout)                    \
            TARGET { drop(values, firstKey, keys, seeds, dropout); }           \
  }
// NOLINTEND(bugprone-macro-parentheses)

TileKernels chooseKernels() {
#ifdef __x86_64__
  const char *limit = std::getenv("KERF_MAX_VECTOR_BITS");
  long bits = limit ? std::strtol(limit, nullptr, 10) : 512;
  if (bits >= 512 && __builtin_cpu_supports("avx512f"))
    return KERF_TILE_KERNELS(__attribute__((target("avx512f,fma"))), 16, 4);
  if (bits >= 256 && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("fma"))
    return KERF_TILE_KERNELS(__attribute__((target("avx2,fma"))), 8, 2);
#endif
  return KERF_TILE_KERNELS(, 4, 2);
}

} // namespace

const TileKernels &tileKernels() {
  static const TileKernels kKernels = chooseKernels();
  return kKernels;
}

// In blocks of 4×4, which every instruction set shuffles well.
void transpose(float *target, const float *source, int64_t rows,
               int64_t columns) {
  using Vector = VectorOf<4>::Type;
  for (int64_t r = 0; r < rows; r += 4)
    for (int64_t c = 0; c < columns; c += 4) {
      auto in = [&](int i) {
        return *reinterpret_cast<const Vector *>(source + (r + i) * columns +
                                                 c);
      };
      auto out = [&](int i, Vector value) {
        *reinterpret_cast<Vector *>(target + (c + i) * rows + r) = value;
      };
      Vector low01 = __builtin_shufflevector(in(0), in(1), 0, 4, 1, 5);
      Vector high01 = __builtin_shufflevector(in(0), in(1), 2, 6, 3, 7);
      Vector low23 = __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5);
      Vector high23 = __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7);
      out(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
      out(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
      out(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
      out(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
    }
}

} // namespace kerf::runtime::cpu
