#include "dialects/exec/CommandOps.h"
#include "dialects/dist/DistDialect.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kerf;
using namespace kerf::exec;

#define GET_OP_CLASSES
#include "dialects/exec/CommandOps.cpp.inc"

void ExecDialect::addCommandOps() {
  addOperations<
#define GET_OP_LIST
#include "dialects/exec/CommandOps.cpp.inc"
      >();
}

static LogicalResult verifyKernelUse(Operation *op, FlatSymbolRefAttr name,
                                     SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<KernelOp>(op, name);
  if (!kernel)
    return op->emitOpError() << "names " << name << ", which is no kernel";
  SmallVector<Type> buffers(op->getOperandTypes());
  llvm::append_range(buffers, op->getResultTypes());
  for (Type &type : buffers)
    type = dist::bufferTypeOf(type);
  if (!llvm::equal(buffers, kernel.getBody()->getArgumentTypes()))
    return op->emitOpError() << "does not match the arguments of " << name;
  return success();
}

LogicalResult ApplyOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyKernelUse(*this, getKernelAttr(), symbols);
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyKernelUse(*this, getKernelAttr(), symbols);
}

static int64_t lengthOf(Value buffer) {
  return cast<MemRefType>(buffer.getType()).getNumElements();
}

/// Whether the first operands have these numbers of elements.
static LogicalResult verifySizes(Operation *op, ArrayRef<int64_t> sizes) {
  for (auto [i, buffer, size] :
       llvm::enumerate(op->getOperands().take_front(sizes.size()), sizes))
    if (lengthOf(buffer) != size)
      return op->emitOpError() << "needs " << size << " elements in operand "
                               << i << ", not " << lengthOf(buffer);
  return success();
}

LogicalResult GemmOp::verify() {
  int64_t batch = getSizes()[0], m = getSizes()[1], n = getSizes()[2],
          k = getSizes()[3];
  SmallVector<int64_t> sizes = {batch * m * k, batch * k * n, batch * m * n};
  for (auto [term, size] : {std::pair(getBias(), n), {getAddend(), m * n}}) {
    if (!term)
      continue;
    if (batch != 1 || getAccumulate() ||
        getElementTypeOrSelf(term) != getElementTypeOrSelf(getC()))
      return emitOpError("has a bias or an addend, so it must overwrite one "
                         "matrix of their type");
    sizes.push_back(size);
  }
  return verifySizes(*this, sizes);
}

LogicalResult GroupedGemmOp::verify() {
  int64_t batch = getSizes()[0], m = getSizes()[1], n = getSizes()[2],
          k = getSizes()[3];
  if (batch < 1 || lengthOf(getCounts()) % batch != 0)
    return emitOpError() << "needs " << batch << " counts for each run";
  int64_t runs = getRuns();
  return verifySizes(*this,
                     {runs * m * k, (getTransposeA() ? runs : batch) * k * n,
                      (getTransposeA() ? batch : runs) * m * n, runs * batch});
}

LogicalResult AttentionOp::verify() {
  if (!getGradients().empty() && getGradients().size() != 4)
    return emitOpError("needs the gradients of out, q, k and v");
  ArrayRef<int64_t> s = getSizes();
  int64_t rows = s[0] * s[1] * s[3] * s[4], keyRows = s[0] * s[2] * s[3];
  int64_t valueSize = getValueSize() ? getValueSizeAttr().getInt() : s[5];
  int64_t q = rows * s[5], k = keyRows * s[5], v = keyRows * valueSize,
          out = rows * valueSize;
  // Those of q, k and v, and then of their gradients.
  SmallVector<int64_t> spans = {q, k, v};
  if (!getGradients().empty())
    spans.append({q, k, v});
  if (getStrides() && getStrides()->size() != spans.size())
    return emitOpError() << "needs " << spans.size() << " strides";
  for (auto [i, stride] :
       llvm::enumerate(getStrides().value_or(ArrayRef<int64_t>()))) {
    int64_t positions = s[0] * s[i % 3 == 0 ? 1 : 2];
    if (stride != 0 && stride * positions < spans[i])
      return emitOpError() << "has positions that overlap at stride " << stride;
    if (stride != 0 && positions > 0)
      spans[i] = (positions - 1) * stride + spans[i] / positions;
  }
  SmallVector<int64_t> sizes = {spans[0], spans[1], spans[2], out, rows};
  if (getMask())
    sizes.push_back(s[0] * s[2]);
  if (getSeeds())
    sizes.push_back(rows);
  if (!getGradients().empty())
    sizes.append({out, spans[3], spans[4], spans[5]});
  return verifySizes(*this, sizes);
}

LogicalResult ViewOp::verify() {
  auto axes = dyn_cast_or_null<dist::AxesAttr>(getChunkAttr());
  if (getChunk() && !axes)
    return emitOpError("needs #dist.axes");
  int64_t offset = getOffsetAttr().getInt();
  int64_t end =
      offset + dist::bytesOf(getType()) * (axes ? sizeOf(axes.getValue()) : 1);
  if (offset < 0 || end > dist::bytesOf(getBuffer().getType()))
    return emitOpError() << "spans bytes " << offset << " to " << end
                         << ", outside its buffer";
  return success();
}

LogicalResult CollectiveOp::verify() {
  auto axes = dyn_cast<dist::AxesAttr>(getAxes());
  if (!axes)
    return emitOpError("needs #dist.axes");
  int64_t ranks = sizeOf(axes.getValue());
  int64_t source = lengthOf(getSource()), target = lengthOf(getTarget());
  if (!getUsed().empty() || getRows()) {
    auto rows = static_cast<int64_t>(getRows().value_or(0));
    if (getKind() != "all_to_all" || getToken() || getUsed().size() != 2 ||
        rows < 1 || source % (ranks * rows) != 0)
      return emitOpError("has `used`, so it must be an all-to-all of whole "
                         "rows, with two counts and no token");
    return verifySizes(*this, {source, source, ranks, ranks});
  }
  if (getKind() == "all_gather")
    return verifySizes(*this, {source, source * ranks});
  if (getKind() == "reduce_scatter")
    return verifySizes(*this, {target * ranks, target});
  bool isRooted = getKind() == "broadcast" || getKind() == "reduce";
  if (isRooted != getRoot().has_value() ||
      getRoot().value_or(0) >= static_cast<uint64_t>(ranks))
    return emitOpError("needs a root in its group if, and only if, it is a "
                       "broadcast or a reduce");
  auto to = dyn_cast_or_null<dist::AxesAttr>(getToAttr());
  if (getKind() == "permute" &&
      (!to || unite(to.getValue()) != unite(axes.getValue())))
    return emitOpError("needs the same digits after `over` and `to`");
  if (isRooted || getKind() == "all_reduce" || getKind() == "all_to_all" ||
      getKind() == "permute")
    return verifySizes(*this, {source, source});
  return emitOpError() << "has the unknown kind \"" << getKind() << '"';
}
