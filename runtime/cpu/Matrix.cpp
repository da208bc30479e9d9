#include "runtime/cpu/Matrix.h"

#include "runtime/cpu/Vectors.h"
#include "runtime/format/BFloat16.h"

#include <algorithm>

namespace kerf::runtime::cpu {
namespace {

/// The hardware's prefetcher does not follow short rows that lie far apart.
constexpr int64_t kRowsAhead = 8;

KERF_INLINE float widen(float x) { return x; }
KERF_INLINE float widen(uint16_t x) { return format::fromBFloat16(x); }
KERF_INLINE void assign(float &target, float x) { target = x; }
KERF_INLINE void assign(uint16_t &target, float x) {
  target = format::toBFloat16(x);
}

template <typename Element>
KERF_INLINE Element *rowOf(const Matrix &matrix, int64_t row) {
  return reinterpret_cast<Element *>(matrix.data) + row * matrix.stride;
}

template <typename To, typename From>
KERF_INLINE void convert(To *__restrict to, const From *__restrict from,
                         int64_t count, float scale) {
  for (int64_t i = 0; i < count; ++i)
    assign(to[i], widen(from[i]) * scale);
}

template <typename To, typename From, bool Loads>
KERF_INLINE void convertRows(Matrix target, Matrix source, int64_t rows,
                             int64_t columns, float scale, int64_t rowsAhead) {
  int64_t whole = columns - columns % kColumnMultiple;
  for (int64_t row = 0; row < rows; ++row) {
    To *to = rowOf<To>(target, row);
    const From *from = rowOf<From>(source, row);
    for (int64_t first = 0; first < whole; first += kColumnMultiple) {
      if constexpr (Loads)
        prefetch(from + first + rowsAhead * source.stride);
      else
        prefetch(to + first + rowsAhead * target.stride);
      convert(to + first, from + first, kColumnMultiple, scale);
    }
    if (Loads && whole < columns)
      std::fill_n(to + whole, kColumnMultiple, 0);
    convert(to + whole, from + whole, columns - whole, scale);
  }
}

constexpr int kSide = 8;

template <typename From>
KERF_INLINE void transposeSquare(float *target, int64_t targetStride,
                                 const From *source, int64_t sourceStride) {
  using Vector = typename VectorOf<float, kSide>::Type;
  Vector x[kSide], y[kSide];
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) {
    auto row = *reinterpret_cast<const typename VectorOf<From, kSide>::Type *>(
        source + i * sourceStride);
    if constexpr (std::is_same_v<From, float>)
      x[i] = row;
    else
      x[i] = reinterpret_cast<Vector>(
          __builtin_convertvector(row, VectorOf<uint32_t, kSide>::Type) << 16);
  }
  // Two rounds inside the halves of a vector, and one across them.
#pragma GCC unroll 8
  for (int i = 0; i < kSide; i += 2) {
    y[i] = __builtin_shufflevector(x[i], x[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    y[i + 1] =
        __builtin_shufflevector(x[i], x[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kSide; i += 2) {
    int j = i / 4 * 4 + i % 4 / 2;
    x[i] = __builtin_shufflevector(y[j], y[j + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    x[i + 1] =
        __builtin_shufflevector(y[j], y[j + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kSide / 2; ++i) {
    *reinterpret_cast<Vector *>(target + i * targetStride) =
        __builtin_shufflevector(x[i], x[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    *reinterpret_cast<Vector *>(target + (i + 4) * targetStride) =
        __builtin_shufflevector(x[i], x[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

/// Takes enough rows at a time to write whole cache lines.
template <typename From>
KERF_INLINE void transposeRows(Matrix target, Matrix source, int64_t rows,
                               int64_t columns) {
  int64_t stride = source.stride;
  for (int64_t row = 0; row < rows; row += kColumnMultiple) {
    const From *from = rowOf<From>(source, row);
    int64_t count = std::min(kColumnMultiple, rows - row), column = 0;
    for (; count == kColumnMultiple && column + kSide <= columns;
         column += kSide) {
      // Two steps cover a cache line of each of the next rows.
      const From *next = from + column + (count + column % 16) * stride;
      for (int i = 0; i < kSide; ++i)
        prefetch(next + i * stride);
      for (int i = 0; i < kColumnMultiple; i += kSide)
        transposeSquare(rowOf<float>(target, column) + row + i, target.stride,
                        from + i * stride + column, stride);
    }
    for (; column < columns; ++column) {
      float *to = rowOf<float>(target, column) + row;
      std::fill_n(to, kColumnMultiple, 0);
      for (int64_t i = 0; i < count; ++i)
        to[i] = widen(from[i * stride + column]);
    }
  }
}

/// For operands of one type.
struct Copies {
  void (*load)(const Matrix &, const Matrix &, int64_t, int64_t, float,
               int64_t);
  void (*store)(const Matrix &, const Matrix &, int64_t, int64_t, float,
                int64_t);
  void (*transpose)(const Matrix &, const Matrix &, int64_t, int64_t);
};

template <typename Element>
Copies chooseCopies() {
  return withWidestVectors([]<typename Set>(Set) {
    return Copies{Set::template run<convertRows<float, Element, true>>,
                  Set::template run<convertRows<Element, float, false>>,
                  Set::template run<transposeRows<Element>>};
  });
}

const Copies &copiesFor(const Matrix &operand) {
  static const Copies kF32 = chooseCopies<float>(),
                      kBF16 = chooseCopies<uint16_t>();
  return operand.isF32() ? kF32 : kBF16;
}

} // namespace

void load(const Matrix &block, const Matrix &source, int64_t rows,
          int64_t columns, float scale) {
  copiesFor(source).load(block, source, rows, columns, scale, kRowsAhead);
}

void loadCached(const Matrix &block, const Matrix &source, int64_t rows,
                int64_t columns) {
  copiesFor(source).load(block, source, rows, columns, 1, 0);
}

void loadTransposed(const Matrix &block, const Matrix &source, int64_t rows,
                    int64_t columns) {
  copiesFor(source).transpose(block, source, rows, columns);
}

void store(const Matrix &target, const Matrix &block, int64_t rows,
           int64_t columns, float scale) {
  copiesFor(target).store(target, block, rows, columns, scale, kRowsAhead);
}

} // namespace kerf::runtime::cpu
