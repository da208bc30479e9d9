#include "passes/lower/Columns.h"
#include "dialects/exec/CommandOps.h"
#include "dialects/graph/Formula.h"
#include "runtime/format/Manifest.h"

using namespace mlir;

namespace kerf {

using namespace graph;

static int64_t countElements(Value value) {
  return cast<ShapedType>(value.getType()).getNumElements();
}

static int64_t elementBytesOf(Value value) {
  return dist::bytesOf(value.getType()) / countElements(value);
}

Columns::Columns(Value value, Value whole, uint64_t rows, uint64_t start)
    : whole(whole), rows(static_cast<int64_t>(rows)),
      start(static_cast<int64_t>(start)),
      width(countElements(value) / this->rows),
      stride(countElements(whole) / this->rows) {}

Columns::Columns(Value value) : Columns(value, value, 1, 0) {
  if (auto part = value.getDefiningOp<dist::PartOp>())
    *this = Columns(value, part.getWhole(), part.getRows(), part.getStart());
}

Shape Columns::strides(const Shape &shape) const {
  Shape all = denseStrides(shape);
  for (int64_t &dense : all)
    if (dense >= width)
      dense = dense / width * stride;
  return all;
}

Value Columns::createView(OpBuilder &builder, Value buffer) const {
  return builder.create<exec::ViewOp>(
      buffer.getLoc(),
      cast<MemRefType>(buffer.getType()).clone({(rows - 1) * stride + width}),
      buffer, start * elementBytesOf(buffer), Attribute());
}

/// Attention steps from one position of a sequence to the next.
static bool suitsAttention(Value tensor, const Columns &columns) {
  int64_t unit = format::kStrideAlignment / elementBytesOf(tensor);
  return columns.rows == shapeOf(tensor)[0] * shapeOf(tensor)[1] &&
         columns.start % unit == 0 && columns.stride % unit == 0;
}

bool isWrittenInPlace(dist::InsertOp op) {
  Value value = op.getValue();
  return value.getDefiningOp<AttentionGradOp>() && value.hasOneUse() &&
         suitsAttention(value, Columns(op));
}

static bool canRead(OpOperand &use) {
  Operation *user = use.getOwner();
  Columns columns(use.get());
  // The first three are the queries, the keys and the values.
  if (isa<AttentionOp, AttentionGradOp>(user))
    return use.getOperandNumber() < 3 && suitsAttention(use.get(), columns);
  bool isLikeAnyBuffer =
      columns.rows == 1 &&
      columns.start * elementBytesOf(use.get()) % format::kBufferAlignment == 0;
  return (isLikeAnyBuffer && !isa<dist::PartOp>(user)) ||
         isa<ElementwiseOp, ReduceOp, SliceOp, dist::InsertOp>(user);
}

/// Whether the first dimensions of a tensor make up so many rows.
static bool hasRows(Value tensor, uint64_t rows) {
  auto wanted = static_cast<int64_t>(rows);
  int64_t found = 1;
  for (int64_t size : shapeOf(tensor))
    if (found < wanted)
      found *= size;
  return found == wanted;
}

static void lowerJoin(dist::JoinOp join) {
  OpBuilder builder(join);
  Operation *buffer = builder.create<exec::AllocOp>(
      join.getLoc(), dist::bufferTypeOf(join.getType()));
  uint64_t start = 0;
  for (Value piece : join.getPieces()) {
    for (ReshapeOp reshape; (reshape = piece.getDefiningOp<ReshapeOp>()) &&
                            hasRows(reshape.getInput(), join.getRows());)
      piece = reshape.getInput();
    builder.setInsertionPoint(join);
    if (Operation *producer = piece.getDefiningOp()) {
      if (producer->isBeforeInBlock(buffer))
        buffer->moveBefore(producer);
      builder.setInsertionPointAfter(producer);
    }
    builder.create<dist::InsertOp>(join.getLoc(), piece, buffer->getResult(0),
                                   join.getRows(), start);
    start += countElements(piece) / join.getRows();
  }
  builder.setInsertionPoint(join);
  join.replaceAllUsesWith(builder
                              .create<dist::LoadOp>(join.getLoc(),
                                                    join.getType(),
                                                    buffer->getResult(0))
                              .getResult());
  join.erase();
}

static void lowerPart(dist::PartOp part) {
  OpBuilder builder(part);
  for (Operation *user : llvm::to_vector(part->getUsers())) {
    auto reshape = dyn_cast<ReshapeOp>(user);
    if (!reshape || !hasRows(reshape, part.getRows()))
      continue;
    auto reshaped = cast<dist::PartOp>(OpBuilder(user).clone(*part));
    reshaped.getResult().setType(reshape.getType());
    user->replaceAllUsesWith(reshaped);
    user->erase();
    lowerPart(reshaped);
  }
  if (llvm::all_of(part->getUses(), canRead))
    return;
  builder.setInsertionPointAfter(part);
  Value dense = builder.create<CopyOp>(part.getLoc(), part.getType(),
                                       ValueRange{part}, nullptr);
  part.getResult().replaceAllUsesExcept(dense, dense.getDefiningOp());
}

void lowerColumns(Block &block) {
  llvm::for_each(llvm::to_vector(block.getOps<dist::JoinOp>()), lowerJoin);
  // A reshape that only a join used would count as its operand's second user.
  auto reshapes = llvm::to_vector(block.getOps<ReshapeOp>());
  for (ReshapeOp reshape : llvm::reverse(reshapes))
    if (reshape.use_empty())
      reshape.erase();
  llvm::for_each(llvm::to_vector(block.getOps<dist::PartOp>()), lowerPart);
}

} // namespace kerf
