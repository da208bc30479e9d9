#include "runtime/cpu/Tiles.h"

#include "runtime/cpu/Vectors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace kerf::runtime::cpu {
namespace {

template <int Width, int Rows, int Vectors, bool TransposeA>
KERF_INLINE void multiplyBlock(const TileProduct &p, int64_t row,
                               int64_t column) {
  int64_t aRow = TransposeA ? 1 : p.a.stride,
          aStep = TransposeA ? p.a.stride : 1;
  const float *a = p.a.floats() + row * aRow, *b = p.b.floats() + column;
  float *c = p.c.floats() + row * p.c.stride + column;
  Sums<Width, Rows, Vectors> sums = {};
#pragma GCC unroll 2
  for (int64_t k = 0; k < p.depth; ++k, a += aStep, b += p.b.stride)
    sums.addProduct(a, aRow, b);
  if (p.accumulate)
    sums.add(c, p.c.stride);
  sums.store(c, p.c.stride);
}

/// Covers the columns from `column` on with the widest blocks that fit.
template <int Width, int Vectors, bool TransposeA>
KERF_INLINE void multiplyColumns(const TileProduct &p, int64_t column) {
  constexpr int kColumns = Width * Vectors;
  for (; column + kColumns <= p.columns; column += kColumns) {
    // Blocks of four are as fast, and single rows are not.
    int64_t row = 0;
    for (; row + kRegisterRows <= p.rows && row + 8 != p.rows;
         row += kRegisterRows)
      multiplyBlock<Width, kRegisterRows, Vectors, TransposeA>(p, row, column);
    for (; row + 4 <= p.rows; row += 4)
      multiplyBlock<Width, 4, Vectors, TransposeA>(p, row, column);
    for (; row < p.rows; ++row)
      multiplyBlock<Width, 1, Vectors, TransposeA>(p, row, column);
  }
  if constexpr (kColumns > kColumnMultiple)
    multiplyColumns<Width, Vectors / 2, TransposeA>(p, column);
}

template <typename Set>
KERF_INLINE void multiply(TileProduct p) {
  if (p.transposeA)
    multiplyColumns<Set::kWidth, Set::kVectors, true>(p, 0);
  else
    multiplyColumns<Set::kWidth, Set::kVectors, false>(p, 0);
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

/// Of the lanes from `group` on.
template <typename Set>
KERF_INLINE void capAndHide(ScoreTile scores, int64_t group) {
  float *values = scores.values + group;
  if (scores.softcap > 0) {
    float inverse = 1 / scores.softcap;
    for (int64_t row = 0; row < scores.keys * kLanes; row += kLanes)
#pragma omp simd
      for (int lane = 0; lane < kLaneGroup; ++lane)
        values[row + lane] =
            scores.softcap * hyperbolicTangent(values[row + lane] * inverse);
  }
  int64_t diagonal = scores.diagonal - group;
  if (diagonal + scores.keys <= 1 && diagonal + scores.window >= kLaneGroup)
    return;
  using Vector = typename VectorOf<float, Set::kWidth>::Type;
  typename VectorOf<int32_t, Set::kWidth>::Type lanes;
  for (int lane = 0; lane < Set::kWidth; ++lane)
    lanes[lane] = lane;
  for (int64_t key = 0; key < scores.keys; ++key, values += kLanes) {
    auto first =
        static_cast<int>(std::clamp<int64_t>(diagonal + key, 0, kLaneGroup));
    auto end = static_cast<int>(
        std::clamp<int64_t>(diagonal + key + scores.window, 0, kLaneGroup));
    for (int at = 0; at < kLaneGroup; at += Set::kWidth) {
      auto *row = reinterpret_cast<Vector *>(values + at);
      auto isHidden = (lanes + at < first) | (lanes + at >= end);
      *row =
          isHidden ? Vector{} - std::numeric_limits<float>::infinity() : *row;
    }
  }
}

template <typename Set>
KERF_INLINE void scaleGroup(float *values, int64_t rows, const float *factors) {
  using Vector = typename VectorOf<float, Set::kWidth>::Type;
  for (int at = 0; at < kLaneGroup; at += Set::kWidth) {
    Vector factor = *reinterpret_cast<const Vector *>(factors + at);
    for (int64_t row = 0; row < rows; ++row)
      *reinterpret_cast<Vector *>(values + row * kLanes + at) *= factor;
  }
}

template <typename Set>
KERF_INLINE void softmax(ScoreTile scores, float *maximum, float *sum,
                         float *result, int64_t headSize) {
  for (int64_t group = scores.firstLane; group < scores.endLane;
       group += kLaneGroup) {
    capAndHide<Set>(scores, group);
    float *begin = scores.values + group, *end = begin + scores.keys * kLanes;
    alignas(kLineBytes) float highest[kLaneGroup], rescale[kLaneGroup],
        total[kLaneGroup];
    std::memcpy(highest, maximum + group, sizeof highest);
    for (float *row = begin; row != end; row += kLanes)
#pragma omp simd
      for (int lane = 0; lane < kLaneGroup; ++lane)
        highest[lane] = row[lane] > highest[lane] ? row[lane] : highest[lane];

#pragma omp simd
    for (int lane = 0; lane < kLaneGroup; ++lane) {
      rescale[lane] = exponential(maximum[group + lane] - highest[lane]);
      total[lane] = sum[group + lane] * rescale[lane];
    }
    for (float *row = begin; row != end; row += kLanes)
#pragma omp simd
      for (int lane = 0; lane < kLaneGroup; ++lane) {
        row[lane] = exponential(row[lane] - highest[lane]);
        total[lane] += row[lane];
      }
    scaleGroup<Set>(result + group, headSize, rescale);
    std::memcpy(maximum + group, highest, sizeof highest);
    std::memcpy(sum + group, total, sizeof total);
  }
}

template <bool IsCapped>
KERF_INLINE void gradientOfGroup(ScoreTile scores, float *gradient,
                                 const float *logSumExp, const float *delta,
                                 int64_t group) {
  float inverse = IsCapped ? 1 / scores.softcap : 0;
  for (int64_t row = group; row < scores.keys * kLanes; row += kLanes)
#pragma omp simd
    for (int lane = 0; lane < kLaneGroup; ++lane) {
      float score = scores.values[row + lane];
      float p = exponential(score - logSumExp[group + lane]);
      // The slope of tanh is 1 - tanh². A hidden score must not make it ∞.
      float capped = IsCapped && p > 0 ? score * inverse : 0;
      scores.values[row + lane] = p;
      gradient[row + lane] = p * (gradient[row + lane] - delta[group + lane]) *
                             (1 - capped * capped);
    }
}

template <typename Set>
KERF_INLINE void softmaxGradient(ScoreTile scores, float *gradient,
                                 const float *logSumExp, const float *delta) {
  for (int64_t group = scores.firstLane; group < scores.endLane;
       group += kLaneGroup) {
    capAndHide<Set>(scores, group);
    if (scores.softcap > 0)
      gradientOfGroup<true>(scores, gradient, logSumExp, delta, group);
    else
      gradientOfGroup<false>(scores, gradient, logSumExp, delta, group);
  }
}

KERF_INLINE void drop(ScoreTile tile, int64_t firstKey, const uint32_t *seeds,
                      AttentionDropout dropout) {
  for (int64_t group = tile.firstLane; group < tile.endLane;
       group += kLaneGroup)
    for (int64_t key = 0; key < tile.keys; ++key)
#pragma omp simd
      for (int lane = 0; lane < kLaneGroup; ++lane)
        tile.values[key * kLanes + group + lane] *=
            dropout.keeps(seeds[group + lane],
                          static_cast<uint32_t>(firstKey + key))
                ? dropout.scale
                : 0;
}

template <typename Set>
KERF_INLINE void scale(float *values, int64_t rows, const float *factors) {
  for (int64_t group = 0; group < kLanes; group += kLaneGroup)
    scaleGroup<Set>(values + group, rows, factors + group);
}

} // namespace

const TileKernels &tileKernels() {
  static const TileKernels kKernels = withWidestVectors([]<typename Set>(Set) {
    return TileKernels{Set::template run<multiply<Set>>,
                       Set::template run<softmax<Set>>,
                       Set::template run<softmaxGradient<Set>>,
                       Set::template run<drop>, Set::template run<scale<Set>>};
  });
  return kKernels;
}

} // namespace kerf::runtime::cpu
