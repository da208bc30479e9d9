#include "dialects/graph/GraphDialect.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace kerf::graph {

LogicalResult InputOp::verify() {
  auto rank = static_cast<uint64_t>(getType().getRank());
  for (std::optional<uint64_t> dim : {getBatch(), getSequence()})
    if (dim && *dim >= rank)
      return emitOpError() << "tags dimension " << static_cast<int64_t>(*dim)
                           << ", but has rank " << rank;
  if (getBatch() && getBatch() == getSequence())
    return emitOpError("tags one dimension as both batch and sequence");
  if (getUnlessDefault() && !getDefaultValue())
    return emitOpError("has unless_default but no default_value");
  return success();
}

CheckpointView ParameterOp::getView() {
  if (std::optional<ArrayRef<int64_t>> stored = getStoredShape())
    return {stored->vec(), static_cast<int64_t>(getOffset().value_or(0)),
            getStrides().value_or(ArrayRef<int64_t>()).vec()};
  Shape shape = getType().getShape();
  return {shape, 0, denseStrides(shape)};
}

SmallVector<std::pair<int64_t, int64_t>> ParameterOp::getSortedStrides() {
  SmallVector<std::pair<int64_t, int64_t>> dims;
  CheckpointView view = getView();
  for (auto [stride, size] : llvm::zip(view.strides, getType().getShape()))
    if (size > 1)
      dims.emplace_back(stride, size);
  llvm::sort(dims, std::greater());
  return dims;
}

LogicalResult ParameterOp::verify() {
  CheckpointView view = getView();
  ArrayRef<int64_t> shape = getType().getShape();
  if (getBuffer() && !getType().getElementType().isF32())
    return emitOpError("is a buffer, which must be f32");
  if (llvm::any_of(view.storedShape, [](int64_t size) { return size < 1; }) ||
      !hasSupportedShape(getType().clone(view.storedShape)))
    return emitOpError("views a tensor with an impossible shape");
  if (view.strides.size() != shape.size())
    return emitOpError() << "has " << shape.size() << " dimensions but "
                         << view.strides.size() << " strides";
  std::optional<int64_t> last = view.offset;
  for (auto [size, stride] : llvm::zip(shape, view.strides))
    last = last && stride > 0 ? llvm::checkedMulAdd(size - 1, stride, *last)
                              : std::nullopt;
  if (view.offset < 0 || !last || *last >= elementsOf(view.storedShape))
    return emitOpError("reaches outside the tensor that it views");
  int64_t reach = *last - view.offset;
  for (auto [stride, size] : getSortedStrides()) {
    reach -= stride * (size - 1);
    if (reach >= stride)
      return emitOpError("has strides that run into each other");
  }
  return success();
}

bool isBuffer(Value tensor) {
  auto parameter = tensor.getDefiningOp<ParameterOp>();
  return parameter && parameter.getBuffer();
}

SmallVector<ParameterOp, 0> listParameters(func::FuncOp main) {
  return llvm::filter_to_vector<0>(
      main.getOps<ParameterOp>(),
      [](ParameterOp op) { return !op.getBuffer(); });
}

LogicalResult AssignOp::verify() {
  if (!isBuffer(getBuffer()))
    return emitOpError("needs a graph.parameter that is a `buffer`");
  if (llvm::any_of(getBuffer().getUses(), [&](OpOperand &use) {
        return isa<AssignOp>(use.getOwner()) && use.getOwner() != *this &&
               use.getOperandNumber() == 1;
      }))
    return emitOpError("is not the only one for its buffer");
  return success();
}

} // namespace kerf::graph
