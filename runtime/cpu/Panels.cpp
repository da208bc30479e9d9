#include "runtime/cpu/Panels.h"

#include <algorithm>
#include <utility>

namespace kerf::runtime::cpu {
namespace {

/// B streams from the second-level cache, faster than the hardware prefetches.
constexpr int64_t kFloatsAhead = 256;

template <typename Set, bool IsPacked, int Rows, int Columns>
KERF_INLINE void multiply(const PanelProduct &p) {
  constexpr int kVectors = std::min(Set::kVectors, Columns / Set::kWidth);
  constexpr int64_t kStep = IsPacked ? kRegisterRows : 1;
  int64_t aStride = IsPacked ? 1 : p.aStride;

  for (int column = 0; column < Columns; column += kVectors * Set::kWidth) {
    Sums<Set::kWidth, Rows, kVectors> sums;
    sums.fill(p.start + column);
    const float *a = p.a, *b = p.b + column;
    for (int64_t line = 0; line < p.depth / kStepsPerLine; ++line) {
      prefetch(p.ofC.base + p.ofC.offsets[line]);
      prefetch(p.ofLaterRows.base + p.ofLaterRows.offsets[line]);
#pragma GCC unroll 4
      for (int step = 0; step < kStepsPerLine; ++step) {
#pragma GCC unroll 4
        for (int i = 0; i < Columns; i += kColumnMultiple)
          __builtin_prefetch(b + kFloatsAhead + i);
        sums.addProduct(a, aStride, b);
        a += kStep;
        b += Columns;
      }
    }
#pragma GCC unroll 1
    for (int64_t left = p.depth % kStepsPerLine; left > 0;
         --left, a += kStep, b += Columns)
      sums.addProduct(a, aStride, b);

    if (p.addend.data)
      sums.add(p.addend.floats() + column, p.addend.stride);
    sums.store(p.c.floats() + column, p.c.stride);
  }
}

KERF_INLINE void deal(Matrix target, Matrix source, int64_t depth,
                      int64_t panels) {
  // The next step overwrites what one move writes too much.
  using Vector = VectorOf<float, kRegisterRows + 2>::Type;
  for (int64_t panel = 0; panel < panels; ++panel) {
    float *to = target.floats() + panel * target.stride;
    const float *from = source.floats() + panel * kRegisterRows;
    for (int64_t step = 0; step < depth; ++step)
      *reinterpret_cast<Vector *>(to + step * kRegisterRows) =
          *reinterpret_cast<const Vector *>(from + step * source.stride);
  }
}

template <typename Set>
PanelKernels kernelsFor(Set) {
  constexpr int kWidths =
      std::max<int>(Set::kWidth * Set::kVectors / kColumnMultiple, 1);
  PanelKernels kernels{kWidths * kColumnMultiple, {}, Set::template run<deal>};
  [&]<int... I>(std::integer_sequence<int, I...>) {
    ((kernels.multiply[I % 2][I / 2 / kWidths][I / 2 % kWidths] =
          Set::template run<multiply<Set, I % 2 == 1, I / 2 / kWidths + 1,
                                     (I / 2 % kWidths + 1) * kColumnMultiple>>),
     ...);
  }(std::make_integer_sequence<int, 2 * kRegisterRows * kWidths>());
  return kernels;
}

} // namespace

const PanelKernels &panelKernels() {
  static const PanelKernels kKernels =
      withWidestVectors([](auto set) { return kernelsFor(set); });
  return kKernels;
}

} // namespace kerf::runtime::cpu
