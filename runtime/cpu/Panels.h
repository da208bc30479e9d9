// The innermost loop of a GEMM: a few rows of A times a panel of B, summed in
// registers.

#ifndef KERF_RUNTIME_CPU_PANELS_H
#define KERF_RUNTIME_CPU_PANELS_H

#include "runtime/cpu/Matrix.h"
#include "runtime/cpu/Vectors.h"

namespace kerf::runtime::cpu {

inline constexpr int64_t kMostPanelColumns = 64;
inline constexpr int64_t kStepsPerLine = 4;

/// Cache lines that a product requests while it runs, one at every
/// `kStepsPerLine` of its depth. All at once, they would stall the arithmetic.
struct Lines {
  const std::byte *base;
  const int64_t *offsets;
};

/// `c[rows, columns] = start + a[rows, depth] · b[depth, columns] + addend`.
struct PanelProduct {
  /// Rows that lie `aStride` apart or, if packed, `[depth, kRegisterRows]`.
  const float *a;
  int64_t aStride;
  /// Dense.
  const float *b;
  int64_t depth;
  /// One row.
  const float *start;
  /// Both are f32. The addend may be null, or `c` itself.
  Matrix addend, c;
  Lines ofC, ofLaterRows;
};

struct PanelKernels {
  /// The most columns that a panel may have.
  int64_t columns;
  /// By whether `a` is packed, by rows - 1, and by columns / 16 - 1.
  std::array<std::array<std::array<void (*)(const PanelProduct &),
                                   kMostPanelColumns / kColumnMultiple>,
                        kRegisterRows>,
             2>
      multiply;
  /// Deals the columns of `source[depth, panels · kRegisterRows]` out to the
  /// panels that are the rows of `target`. It reads and writes two floats more.
  void (*deal)(const Matrix &target, const Matrix &source, int64_t depth,
               int64_t panels);
};

const PanelKernels &panelKernels();

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_PANELS_H
