#include "compiler/codegen/LoopBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cmath>

using namespace mlir;

namespace kerf::codegen {

Value LoopBuilder::index(int64_t value) {
  return create<arith::ConstantOp>(getI64IntegerAttr(value));
}

Value LoopBuilder::add(Value left, Value right) {
  return createOrFold<arith::AddIOp>(left, right);
}

Value LoopBuilder::multiply(Value left, int64_t right) {
  return createOrFold<arith::MulIOp>(left, index(right));
}

Value LoopBuilder::minimum(Value left, int64_t right) {
  return createOrFold<arith::MinSIOp>(left, index(right));
}

Value LoopBuilder::isBelow(Value left, int64_t right) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, left,
                                     index(right));
}

Value LoopBuilder::isEqual(Value left, Value right) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, left, right);
}

Values LoopBuilder::delinearize(Value linear, ArrayRef<int64_t> radices) {
  if (radices.size() <= 1)
    return Values(radices.size(), linear);

  // A GPU has no 64-bit multiplier to divide by a constant with.
  int64_t count = 1;
  for (int64_t radix : radices)
    count *= radix;
  bool narrow = llvm::isInt<32>(count);
  if (narrow)
    linear = createOrFold<arith::TruncIOp>(getI32Type(), linear);

  Values digits(radices.size());
  for (size_t position = radices.size(); position-- > 1;) {
    Value radix = create<arith::ConstantOp>(
        getIntegerAttr(linear.getType(), radices[position]));
    digits[position] = createOrFold<arith::RemUIOp>(linear, radix);
    linear = createOrFold<arith::DivUIOp>(linear, radix);
  }
  digits[0] = linear;
  if (narrow)
    for (Value &digit : digits)
      digit = createOrFold<arith::ExtUIOp>(getI64Type(), digit);
  return digits;
}

Type LoopBuilder::getLanesType(Type element, int64_t lanes) {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

Value LoopBuilder::broadcast(Value value, int64_t lanes) {
  if (lanes == 1 || isa<VectorType>(value.getType()))
    return value;
  return createOrFold<vector::BroadcastOp>(
      VectorType::get(lanes, value.getType()), value);
}

Values LoopBuilder::when(Value condition, ValueRange otherwise,
                         function_ref<Values()> body) {
  if (!condition)
    return body();
  auto branch = create<scf::IfOp>(otherwise.getTypes(), condition,
                                  /*addThenBlock=*/true,
                                  /*addElseBlock=*/!otherwise.empty());
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  create<scf::YieldOp>(body());
  if (!otherwise.empty()) {
    setInsertionPointToStart(branch.elseBlock());
    create<scf::YieldOp>(otherwise);
  }
  return branch.getResults();
}

void LoopBuilder::when(Value condition, function_ref<void()> body) {
  when(condition, {}, [&] {
    body();
    return Values();
  });
}

void LoopBuilder::loop(Value begin, Value end, function_ref<void(Value)> body) {
  auto loop = create<scf::ForOp>(begin, end, index(1));
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  body(loop.getInductionVar());
}

Accumulators::Accumulators(LoopBuilder &builder,
                           ArrayRef<exec::ReduceOp> reductions, int64_t lanes)
    : b(builder), lanes(lanes) {
  for (exec::ReduceOp reduction : reductions)
    combiners.push_back(reduction.getCombiner());
}

Values Accumulators::getIdentities() {
  return llvm::map_to_vector(combiners, [&](exec::Combiner combiner) {
    float identity = combiner == exec::Combiner::Sum ? 0 : -INFINITY;
    return b.broadcast(b.create<arith::ConstantOp>(b.getF32FloatAttr(identity)),
                       lanes);
  });
}

Values Accumulators::combine(ValueRange left, ValueRange right) {
  // The sums are not contracted: threads that swap their terms must get the
  // same bits.
  Values results;
  for (auto [combiner, x, y] : llvm::zip_equal(combiners, left, right)) {
    if (combiner == exec::Combiner::Sum)
      results.push_back(b.create<arith::AddFOp>(x, y));
    else
      results.push_back(
          b.create<arith::MaximumFOp>(x, y, arith::FastMathFlags::nsz));
  }
  return results;
}

Values Accumulators::foldRange(Value begin, Value end,
                               function_ref<Values(Value)> terms) {
  auto loop = b.create<scf::ForOp>(begin, end, b.index(1), getIdentities());
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Values next =
      combine(loop.getRegionIterArgs(), terms(loop.getInductionVar()));
  // A loop that carries nothing is built with its terminator.
  if (!next.empty())
    b.create<scf::YieldOp>(next);
  return loop.getResults();
}

Values Accumulators::fold(int64_t count, function_ref<Values(Value)> terms) {
  constexpr int64_t kRunLength = 64;
  if (count == 0)
    return getIdentities();
  if (count == 1)
    return terms(b.index(0));
  if (count <= 2 * kRunLength ||
      !llvm::is_contained(combiners, exec::Combiner::Sum))
    return foldRange(b.index(0), b.index(count), terms);
  return fold(llvm::divideCeilSigned(count, kRunLength), [&](Value run) {
    Value begin = b.multiply(run, kRunLength);
    Value end = b.add(begin, b.index(kRunLength));
    return foldRange(begin, count % kRunLength ? b.minimum(end, count) : end,
                     terms);
  });
}

Values Accumulators::foldLanes(Values values) {
  for (int64_t half = lanes / 2; half >= 1; half /= 2) {
    auto slice = [&](int64_t first) {
      return llvm::map_to_vector(values, [&](Value value) -> Value {
        if (half == 1)
          return b.create<vector::ExtractOp>(value, first);
        return b.create<vector::ShuffleOp>(
            value, value, llvm::to_vector(llvm::seq(first, first + half)));
      });
    };
    Values low = slice(0), high = slice(half);
    values = combine(low, high);
  }
  return values;
}

} // namespace kerf::codegen
