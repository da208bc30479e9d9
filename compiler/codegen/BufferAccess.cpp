#include "compiler/codegen/BufferAccess.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace kerf::codegen {
namespace {

/// How an element lies in memory.
Type getStorageType(LoopBuilder &b, const BufferAccess &access) {
  if (access.element.isBF16())
    return b.getI16Type();
  return access.element.isInteger(1) ? b.getI8Type() : access.element;
}

/// Typed constants and types with the lanes of one access.
struct Shaper {
  LoopBuilder &b;
  int64_t lanes;

  Type type(Type element) const {
    return LoopBuilder::getLanesType(element, lanes);
  }
  Value constant(TypedAttr value) const {
    return b.broadcast(b.create<arith::ConstantOp>(value), lanes);
  }
  Value i32(int32_t value) const {
    return constant(b.getI32IntegerAttr(value));
  }
};

Value widen(LoopBuilder &b, const BufferAccess &access, Value stored) {
  Shaper lanes{b, access.lanes};
  if (access.element.isInteger(1))
    return b.create<arith::CmpIOp>(arith::CmpIPredicate::ne, stored,
                                   lanes.constant(b.getI8IntegerAttr(0)));
  if (!access.element.isBF16())
    return stored;
  Value bits = b.create<arith::ExtUIOp>(lanes.type(b.getI32Type()), stored);
  bits = b.create<arith::ShLIOp>(bits, lanes.i32(16));
  return b.create<arith::BitcastOp>(lanes.type(b.getF32Type()), bits);
}

/// One instruction for each pair, in place of six for each element.
Value roundInPtx(LoopBuilder &b, Value value, int64_t lanes) {
  Type word = b.getI32Type();
  Value pairs = b.create<LLVM::PoisonOp>(VectorType::get(lanes / 2, word));
  for (int64_t pair = 0; pair < lanes / 2; ++pair) {
    Value low = b.create<LLVM::ExtractElementOp>(value, b.index(2 * pair));
    Value high = b.create<LLVM::ExtractElementOp>(value, b.index(2 * pair + 1));
    auto convert = b.create<LLVM::InlineAsmOp>(
        word, ValueRange{high, low}, kPtxRounding, "=r,f,f",
        /*has_side_effects=*/false, /*is_align_stack=*/false,
        LLVM::tailcallkind::TailCallKind::None, LLVM::AsmDialectAttr(),
        ArrayAttr());
    pairs =
        b.create<LLVM::InsertElementOp>(pairs, convert.getRes(), b.index(pair));
  }
  return b.create<LLVM::BitcastOp>(VectorType::get(lanes, b.getI16Type()),
                                   pairs);
}

Value narrow(LoopBuilder &b, const BufferAccess &access, Value value) {
  Shaper lanes{b, access.lanes};
  Type storage = lanes.type(getStorageType(b, access));
  if (access.element.isInteger(1))
    return b.create<arith::ExtUIOp>(storage, value);
  if (!access.element.isBF16())
    return value;

  if (access.hasPtxRounding && access.lanes > 1)
    return roundInPtx(b, value, access.lanes);

  // Not `arith.truncf`: LLVM 21's NVPTX back end turns a pair of them that is
  // stored into a store of the first f32, unrounded.
  //
  // Adding just under half a unit, and one more where the kept part is odd,
  // rounds to nearest and ties to even. That carry could wipe out a NaN.
  Value bits = b.create<arith::BitcastOp>(lanes.type(b.getI32Type()), value);
  Value kept = b.create<arith::ShRUIOp>(bits, lanes.i32(16));
  Value odd = b.create<arith::AndIOp>(kept, lanes.i32(1));
  bits = b.add(b.add(bits, lanes.i32(0x7fff)), odd);
  bits = b.create<arith::ShRUIOp>(bits, lanes.i32(16));
  Value isNan =
      b.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, value, value);
  bits = b.create<arith::SelectOp>(isNan, lanes.i32(0x7fc0), bits);
  return b.create<arith::TruncIOp>(storage, bits);
}

/// A pointer or, with `offsets`, a vector of them. It is not `inbounds`: lanes
/// that are masked off may lie outside the buffer.
Value getAddress(LoopBuilder &b, const BufferAccess &access) {
  Type pointer = access.buffer.getType(), storage = getStorageType(b, access);
  Value first =
      b.create<LLVM::GEPOp>(pointer, storage, access.buffer, access.position);
  if (!access.offsets)
    return first;
  return b.create<LLVM::GEPOp>(VectorType::get(access.lanes, pointer), storage,
                               first, access.offsets);
}

Value getLaneMask(LoopBuilder &b, const BufferAccess &access) {
  return access.laneMask
             ? access.laneMask
             : Shaper{b, access.lanes}.constant(b.getBoolAttr(true));
}

} // namespace

Value BufferAccess::load(LoopBuilder &b) const {
  Value zero =
      Shaper{b, lanes}.constant(b.getZeroAttr(getStorageType(b, *this)));
  Type type = zero.getType();
  auto alignment = static_cast<uint32_t>(alignmentBytes);
  Values loaded = b.when(condition, zero, [&]() -> Values {
    Value address = getAddress(b, *this);
    if (offsets)
      return {b.create<LLVM::masked_gather>(
          type, address, getLaneMask(b, *this), zero, alignment)};
    if (laneMask)
      return {b.create<LLVM::MaskedLoadOp>(type, address, laneMask, zero,
                                           alignment)};
    return {b.create<LLVM::LoadOp>(type, address, alignment)};
  });
  return widen(b, *this, loaded.front());
}

void BufferAccess::store(LoopBuilder &b, Value value) const {
  auto alignment = static_cast<uint32_t>(alignmentBytes);
  b.when(condition, [&] {
    Value stored = narrow(b, *this, b.broadcast(value, lanes));
    Value address = getAddress(b, *this);
    if (offsets)
      b.create<LLVM::masked_scatter>(stored, address, getLaneMask(b, *this),
                                     alignment);
    else if (laneMask)
      b.create<LLVM::MaskedStoreOp>(stored, address, laneMask, alignment);
    else
      b.create<LLVM::StoreOp>(stored, address, alignment);
  });
}

} // namespace kerf::codegen
