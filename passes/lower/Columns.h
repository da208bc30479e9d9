// Tensors that are some columns of a wider matrix, and who can use them there.

#ifndef KERF_PASSES_LOWER_COLUMNS_H
#define KERF_PASSES_LOWER_COLUMNS_H

#include "dialects/dist/DistDialect.h"

namespace kerf {

/// Where a tensor's elements lie: `rows` runs of `width`, the first of which is
/// `start` elements into `whole`, and each `stride` after the one before.
struct Columns {
  /// A tensor that is no `dist.part` is all of its own single row.
  explicit Columns(mlir::Value value);
  explicit Columns(mlir::Value value, mlir::Value whole, uint64_t rows,
                   uint64_t start);
  explicit Columns(dist::InsertOp op)
      : Columns(op.getValue(), op.getBuffer(), op.getRows(), op.getStart()) {}

  /// Of the tensor's dimensions, given its shape.
  Shape strides(const Shape &shape) const;
  /// From its first element to its last, as a buffer's `exec.view`.
  mlir::Value createView(mlir::OpBuilder &builder, mlir::Value buffer) const;

  mlir::Value whole;
  int64_t rows, start, width, stride;
};

/// Whether the attention that computes the value writes it into its columns.
bool isWrittenInPlace(dist::InsertOp op);

/// Makes each `dist.join` a buffer that its pieces are inserted into, and gives
/// a `dist.part` a dense copy if one of its users needs that.
void lowerColumns(mlir::Block &block);

} // namespace kerf

#endif // KERF_PASSES_LOWER_COLUMNS_H
