// Copies between operands, which have strides and may be bf16, and the padded
// f32 blocks that GEMM and attention compute on.

#ifndef KERF_RUNTIME_CPU_MATRIX_H
#define KERF_RUNTIME_CPU_MATRIX_H

#include "runtime/format/Manifest.h"

#include <cstddef>

namespace kerf::runtime::cpu {

/// Rows of f32 or bf16 numbers.
struct Matrix {
  Matrix() = default;
  Matrix(const void *data, format::DType type, int64_t stride)
      : data(static_cast<std::byte *>(const_cast<void *>(data))), type(type),
        stride(stride) {}
  Matrix(const float *data, int64_t stride)
      : Matrix(data, format::DType::F32, stride) {}

  bool isF32() const { return type == format::DType::F32; }
  int64_t elementBytes() const { return isF32() ? 4 : 2; }
  float *floats() const { return reinterpret_cast<float *>(data); }
  /// The part that starts at this element. Null stays null.
  Matrix from(int64_t row, int64_t column = 0) const {
    return {data ? data + (row * stride + column) * elementBytes() : nullptr,
            type, stride};
  }

  std::byte *data = nullptr;
  format::DType type = format::DType::F32;
  /// In elements, from one row to the next.
  int64_t stride = 0;
};

/// Loading pads a block's rows with zeros to a multiple of this many columns.
inline constexpr int64_t kColumnMultiple = 16;

// A `block` is f32. The rows and columns are those of the source.

void load(const Matrix &block, const Matrix &source, int64_t rows,
          int64_t columns, float scale = 1);
/// For rows that are in the cache, and whose followers are on their way.
void loadCached(const Matrix &block, const Matrix &source, int64_t rows,
                int64_t columns);
void loadTransposed(const Matrix &block, const Matrix &source, int64_t rows,
                    int64_t columns);
void store(const Matrix &target, const Matrix &block, int64_t rows,
           int64_t columns, float scale = 1);

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_MATRIX_H
