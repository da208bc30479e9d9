#include "compiler/codegen/BodyEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;

namespace kerf::codegen {

static bool varies(Value value) {
  return value && isa<VectorType>(value.getType());
}

BodyEmitter::BodyEmitter(LoopBuilder &builder, const KernelAnalysis &analysis,
                         ValueRange buffers, MemoryTraits traits)
    : b(builder), analysis(analysis), buffers(buffers), traits(traits),
      indices(analysis.sizes.size()) {}

void BodyEmitter::bindLanes(unsigned loop, Value first, int64_t count,
                            int64_t active) {
  bind(loop, first);
  if (count > 1)
    laneLoop = loop;
  lanes = count;
  activeLanes = active;
}

void BodyEmitter::bindShiftedLanes(unsigned loop, Value first, int64_t count,
                                   const Access &aligned) {
  bindLanes(loop, first, count, count);
  alignedAccess = &aligned;
}

void BodyEmitter::bindResults(const Sweep &sweep, ValueRange results) {
  for (auto [reduction, result] : llvm::zip_equal(sweep.reductions, results))
    values[reduction->getResult(0)] = result;
}

bool BodyEmitter::isKnown(Operation *op) const {
  return llvm::all_of(analysis.getLoops(op).set_bits(),
                      [&](unsigned loop) { return bool(indices[loop]); }) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return isa<BlockArgument>(operand) || values.contains(operand);
         });
}

void BodyEmitter::emitKnown(ArrayRef<Operation *> ops) {
  for (Operation *op : ops) {
    if (values.contains(op->getResult(0)) || !isKnown(op))
      continue;
    Value result = emit(op);
    values[op->getResult(0)] = result;
  }
}

Values BodyEmitter::emitPoint(const Sweep &sweep) {
  emitKnown(sweep.inputs);
  for (exec::StoreOp store : sweep.stores) {
    Value value = lookup(store.getValue());
    locate(*Access::of(store), varies(value)).store(b, value);
  }

  Values terms;
  for (exec::ReduceOp reduction : sweep.reductions) {
    Value term = b.broadcast(lookup(reduction.getValue()), lanes);
    if (activeLanes < lanes)
      term = fillInactive(
          term, Accumulators(b, reduction, lanes).getIdentities().front());
    terms.push_back(term);
  }
  return terms;
}

Value BodyEmitter::emit(Operation *op) {
  if (auto index = dyn_cast<exec::IndexOp>(op))
    return emitIndex(index.getLoop(), /*firstLaneOnly=*/false);
  if (std::optional<Access> access = Access::of(op))
    return locate(*access, /*valueVaries=*/false).load(b);
  if (Value uniform = emitUniformComparison(op))
    return uniform;
  return emitArithmetic(op);
}

Value BodyEmitter::emitIndex(unsigned loop, bool firstLaneOnly) {
  Value first = b.createOrFold<arith::TruncIOp>(b.getI32Type(), indices[loop]);
  if (firstLaneOnly || loop != laneLoop)
    return first;
  return b.add(b.broadcast(first, lanes), getLaneSequence(b.getI32Type(), 1));
}

/// `index + 32 < 64` is the same in all lanes of a vector of 16. What it masks,
/// such as half of a rotary embedding, can then be an ordinary vector access.
Value BodyEmitter::emitUniformComparison(Operation *op) {
  using enum arith::CmpIPredicate;
  auto compare = dyn_cast<arith::CmpIOp>(op);
  APInt bound, shift(32, 0);
  if (!compare || alignedAccess ||
      !matchPattern(compare.getRhs(), m_ConstantInt(&bound)))
    return {};
  Value term = compare.getLhs();
  if (auto sum = term.getDefiningOp<arith::AddIOp>()) {
    if (matchPattern(sum.getLhs(), m_ConstantInt(&shift)))
      term = sum.getRhs();
    else if (matchPattern(sum.getRhs(), m_ConstantInt(&shift)))
      term = sum.getLhs();
  }
  auto index = term.getDefiningOp<exec::IndexOp>();
  arith::CmpIPredicate predicate = compare.getPredicate();
  if (!index || index.getLoop() != laneLoop ||
      !llvm::is_contained({slt, sge, sle, sgt}, predicate))
    return {};
  // The first index on the far side of the bound must start a vector.
  int64_t turn = bound.getSExtValue() - shift.getSExtValue() +
                 (predicate == sle || predicate == sgt);
  if (turn % lanes != 0)
    return {};
  Value first = b.add(
      emitIndex(index.getLoop(), /*firstLaneOnly=*/true),
      b.create<arith::ConstantOp>(b.getIntegerAttr(term.getType(), shift)));
  return b.create<arith::CmpIOp>(predicate, first, lookup(compare.getRhs()));
}

Value BodyEmitter::emitArithmetic(Operation *op) {
  Values operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return lookup(operand); });
  int64_t count = llvm::any_of(operands, varies) ? lanes : 1;
  for (Value &operand : operands)
    operand = b.broadcast(operand, count);

  // Inactive lanes load zeros, and dividing by those would trap.
  if (isa<arith::DivSIOp, arith::RemSIOp>(op) && count > activeLanes)
    operands[1] =
        fillInactive(operands[1], b.create<arith::ConstantOp>(b.getIntegerAttr(
                                      op->getResult(0).getType(), 1)));

  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  Value result = copy->getResult(0);
  result.setType(LoopBuilder::getLanesType(result.getType(), count));
  if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op))
    copy->setAttr("fastmath", b.getAttr<arith::FastMathFlagsAttr>(
                                  arith::FastMathFlags::contract));
  return result;
}

BufferAccess BodyEmitter::locate(const Access &access, bool valueVaries) {
  Value row = lookup(access.row), mask = lookup(access.mask);
  Value position = b.index(access.offset);
  for (auto [index, stride] : llvm::zip_equal(indices, access.strides))
    if (stride != 0)
      position = b.add(b.multiply(index, stride), position);

  Value rowOffset;
  if (row) {
    int64_t count = varies(row) ? lanes : 1;
    rowOffset = b.create<arith::MulIOp>(
        b.create<arith::ExtSIOp>(
            LoopBuilder::getLanesType(b.getI64Type(), count), row),
        b.broadcast(b.index(access.rowStride), count));
    if (count == 1)
      position = b.add(position, rowOffset);
  }

  BufferAccess located{access.element, buffers[access.argument], position};
  located.alignmentBytes = access.getElementBytes();
  located.hasPtxRounding = traits.hasPtxRounding;

  (varies(mask) ? located.laneMask : located.condition) = mask;
  int64_t step = laneLoop ? access.strides[*laneLoop] : 0;
  if (step == 0 && !varies(row) && !varies(mask) && !valueVaries)
    return located;

  located.lanes = lanes;
  if (Value active = getActiveMask())
    located.laneMask =
        varies(mask) ? b.create<arith::AndIOp>(mask, active) : active;
  if (step == 1 && !varies(row)) {
    located.alignmentBytes = getAlignmentBytes(access);
    return located;
  }
  located.offsets = getLaneSequence(b.getI64Type(), step);
  if (varies(row))
    located.offsets = b.add(rowOffset, located.offsets);
  return located;
}

/// For an access whose lanes are consecutive.
int64_t BodyEmitter::getAlignmentBytes(const Access &access) const {
  int64_t offset = access.offset - (alignedAccess ? alignedAccess->offset : 0);
  int64_t elements = std::gcd(lanes, std::gcd(offset, access.rowStride));
  for (auto [loop, stride] : llvm::enumerate(access.strides))
    if (loop != laneLoop)
      elements =
          std::gcd(elements,
                   stride - (alignedAccess ? alignedAccess->strides[loop] : 0));
  int64_t bytes = access.getElementBytes();
  return std::max(bytes, std::min(elements * bytes, traits.alignmentBytes));
}

Value BodyEmitter::getLaneSequence(Type element, int64_t step) {
  SmallVector<Attribute> sequence;
  for (int64_t lane = 0; lane < lanes; ++lane)
    sequence.push_back(b.getIntegerAttr(element, lane * step));
  return b.create<arith::ConstantOp>(
      DenseElementsAttr::get(VectorType::get(lanes, element), sequence));
}

Value BodyEmitter::getActiveMask() {
  if (activeLanes == lanes)
    return {};
  SmallVector<bool> active(activeLanes, true);
  active.resize(lanes, false);
  return b.create<arith::ConstantOp>(b.getBoolVectorAttr(active));
}

Value BodyEmitter::fillInactive(Value value, Value filler) {
  Value active = getActiveMask();
  return b.create<arith::SelectOp>(active, value, b.broadcast(filler, lanes));
}

} // namespace kerf::codegen
