#include "dialects/exec/KernelOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kerf::exec;

#include "dialects/exec/KernelEnums.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/exec/KernelOps.cpp.inc"

void ExecDialect::addKernelOps() {
  addOperations<
#define GET_OP_LIST
#include "dialects/exec/KernelOps.cpp.inc"
      >();
}

Type kerf::exec::getScalarType(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isBF16() ? Float32Type::get(type.getContext()) : element;
}

static bool isScalar(Type type) {
  return type.isF32() || type.isSignlessInteger(32) ||
         type.isSignlessInteger(1);
}

static bool isBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && buffer.getRank() == 1 && buffer.hasStaticShape() &&
         isScalar(getScalarType(buffer));
}

/// The ops that every target can generate.
static bool isArithmetic(Operation &op) {
  using namespace arith;
  using namespace math;
  return isa<ConstantOp, AddFOp, SubFOp, MulFOp, DivFOp, NegFOp, MaximumFOp,
             MinimumFOp, CmpFOp, SelectOp, AddIOp, SubIOp, MulIOp, DivSIOp,
             RemSIOp, MaxSIOp, MinSIOp, CmpIOp, AndIOp, OrIOp, XOrIOp, ShLIOp,
             ShRUIOp, BitcastOp, ExtUIOp, SIToFPOp, UIToFPOp, FPToSIOp, ExpOp,
             LogOp, TanhOp, ErfOp, SqrtOp, RsqrtOp, SinOp, CosOp, AbsFOp>(op);
}

LogicalResult KernelOp::verify() {
  for (int64_t size : getLoops())
    if (size < 1)
      return emitOpError("has a loop of size ")
             << size << "; sizes must be positive";

  int64_t previous = -1;
  for (int64_t loop : getReduce()) {
    if (loop <= previous || loop >= std::ssize(getLoops()))
      return emitOpError("must list `reduce` loops in increasing order, each "
                         "below ")
             << getLoops().size();
    previous = loop;
  }

  for (Type type : getBody()->getArgumentTypes())
    if (!isBuffer(type))
      return emitOpError("has an argument of type ")
             << type << "; use a static 1-D memref of f32, bf16, i32 or i1";

  for (Operation &op : *getBody()) {
    if (isa<IndexOp, LoadOp, StoreOp, ReduceOp>(op))
      continue;
    if (!isArithmetic(op))
      return op.emitOpError("is not one of the ops that a kernel may hold");
    for (Type type : op.getResultTypes())
      if (!isScalar(type))
        return op.emitOpError("gives ")
               << type << ", but a kernel computes in f32, i32 and i1";
  }
  return success();
}

LogicalResult IndexOp::verify() {
  ArrayRef<int64_t> loops = cast<KernelOp>((*this)->getParentOp()).getLoops();
  if (getLoop() >= loops.size())
    return emitOpError("names loop ")
           << getLoopAttr().getInt() << ", but the kernel has " << loops.size();
  if (!llvm::isInt<32>(loops[getLoop()] - 1))
    return emitOpError("names a loop of size ")
           << loops[getLoop()] << ", which i32 cannot count";
  return success();
}

template <typename Access>
static LogicalResult verifyAccess(Access op) {
  ArrayRef<int64_t> loops = cast<KernelOp>(op->getParentOp()).getLoops();
  if (op.getStrides().size() != loops.size())
    return op.emitOpError("has ") << op.getStrides().size() << " strides for "
                                  << loops.size() << " loops";
  if (bool(op.getRow()) != op.getRowStride().has_value())
    return op.emitOpError("needs both a row and a row stride, or neither");

  // With a row or a mask, the elements that are touched depend on the data.
  if (op.getRow() || op.getMask())
    return success();
  auto first = static_cast<int64_t>(op.getOffset()), last = first;
  for (auto [size, stride] : llvm::zip_equal(loops, op.getStrides()))
    (stride < 0 ? first : last) += (size - 1) * stride;
  int64_t count = op.getBuffer().getType().getNumElements();
  if (first < 0 || last >= count)
    return op.emitOpError("reaches element ")
           << (first < 0 ? first : last) << " of a buffer of " << count;
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccess(*this); }

LogicalResult StoreOp::verify() {
  if (failed(verifyAccess(*this)))
    return failure();
  if (getRow() || getMask())
    return success();
  auto kernel = cast<KernelOp>((*this)->getParentOp());
  for (auto [loop, size] : llvm::enumerate(kernel.getLoops()))
    if (size > 1 && getStrides()[loop] == 0 &&
        !llvm::is_contained(kernel.getReduce(), static_cast<int64_t>(loop)))
      return emitOpError("writes one element from every point of parallel "
                         "loop ")
             << loop << "; give it a stride or list it in `reduce`";
  return success();
}

LogicalResult ReduceOp::verify() {
  if (cast<KernelOp>((*this)->getParentOp()).getSerial())
    return emitOpError("cannot be in a `serial` kernel");
  return success();
}
