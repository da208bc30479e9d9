#include "compiler/codegen/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace kerf::codegen {
#define GEN_PASS_DEF_EXPANDMATHPASS
#include "compiler/codegen/Passes.h.inc"

namespace {

/// Arithmetic on scalars or vectors of the shape of one op's result.
class Formula : public ImplicitLocOpBuilder {
public:
  explicit Formula(Operation *op, PatternRewriter &rewriter)
      : ImplicitLocOpBuilder(op->getLoc(), rewriter),
        shape(dyn_cast<VectorType>(op->getResult(0).getType())) {}

  Type shaped(Type element) {
    return shape ? Type(shape.clone(element)) : element;
  }
  Value constant(TypedAttr value) {
    if (shape)
      value = DenseElementsAttr::get(shape.clone(value.getType()), value);
    return create<arith::ConstantOp>(value);
  }
  Value f32(double value) {
    return constant(getFloatAttr(getF32Type(), value));
  }
  Value f64(double value) { return constant(getF64FloatAttr(value)); }
  Value i32(int32_t value) { return constant(getI32IntegerAttr(value)); }

  Value multiply(Value x, Value y) { return create<arith::MulFOp>(x, y); }
  Value fma(Value x, Value y, Value z) { return create<math::FmaOp>(x, y, z); }
  /// The highest power comes first.
  Value polynomial(Value x, ArrayRef<double> coefficients) {
    Value sum = f32(coefficients.front());
    for (double coefficient : coefficients.drop_front())
      sum = fma(sum, x, f32(coefficient));
    return sum;
  }
  Value hasBit(Value bits, int32_t bit) {
    Value masked = create<arith::AndIOp>(bits, i32(bit));
    return create<arith::CmpIOp>(arith::CmpIPredicate::ne, masked, i32(0));
  }

private:
  VectorType shape;
};

/// sin(x + quarterTurns·π/2). MLIR's own expansion reduces x in f32, which
/// leaves few correct digits at the angles of a long rotary table.
template <typename Op, int32_t quarterTurns>
LogicalResult expandSine(Op op, PatternRewriter &rewriter) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  constexpr double kHalfPi = std::numbers::pi / 2;
  constexpr double kRestOfHalfPi = 6.123233995736766e-17;
  // A sum with this has no fraction, and holds the integer in its low bits.
  constexpr double kRounder = 0x1.8p52;

  Formula f(op, rewriter);
  Value x = f.create<arith::ExtFOp>(f.shaped(f.getF64Type()), op.getOperand());
  Value rounder = f.f64(kRounder);
  Value rounded = f.fma(x, f.f64(1 / kHalfPi), rounder);
  Value turns = f.create<arith::SubFOp>(rounded, rounder);
  x = f.fma(turns, f.f64(-kHalfPi), x);
  x = f.fma(turns, f.f64(-kRestOfHalfPi), x);
  x = f.create<arith::TruncFOp>(op.getType(), x);
  Value quadrant = f.create<arith::TruncIOp>(
      f.shaped(f.getI32Type()),
      f.create<arith::BitcastOp>(f.shaped(f.getI64Type()), rounded));
  quadrant = f.create<arith::AddIOp>(quadrant, f.i32(quarterTurns));

  // Taylor series; for |x| ≤ π/4 the next terms are below a tenth of an ulp.
  Value square = f.multiply(x, x);
  Value sine =
      f.polynomial(square, {1. / 362880, -1. / 5040, 1. / 120, -1. / 6});
  sine = f.fma(f.multiply(x, square), sine, x);
  Value cosine = f.polynomial(
      square, {-1. / 3628800, 1. / 40320, -1. / 720, 1. / 24, -1. / 2, 1});

  Value result = f.create<arith::SelectOp>(f.hasBit(quadrant, 1), cosine, sine);
  Value negated = f.create<arith::NegFOp>(result);
  rewriter.replaceOpWithNewOp<arith::SelectOp>(op, f.hasBit(quadrant, 2),
                                               negated, result);
  return success();
}

/// exp(x) = 2^n · exp(x - n·ln 2). Unlike MLIR's expansion, it stays accurate
/// up to overflow. Results below the normal range are zero.
LogicalResult expandExp(math::ExpOp op, PatternRewriter &rewriter) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  constexpr double kLn2 = static_cast<float>(std::numbers::ln2);
  constexpr double kRounder = 0x1.8p23;
  constexpr double kLowest = -87.33654, kHighest = 88.72283;

  Formula f(op, rewriter);
  Value x = op.getOperand(), rounder = f.f32(kRounder);
  Value rounded = f.fma(x, f.f32(std::numbers::log2e), rounder);
  Value n = f.create<arith::SubFOp>(rounded, rounder);
  Value rest = f.fma(n, f.f32(-kLn2), x);
  rest = f.fma(n, f.f32(kLn2 - std::numbers::ln2), rest);
  Value fraction = f.polynomial(
      rest, {1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1});

  Type bits = f.shaped(f.getI32Type());
  Value exponent = f.create<arith::BitcastOp>(bits, rounded);
  exponent = f.create<arith::ShLIOp>(exponent, f.i32(23));
  Value result = f.create<arith::AddIOp>(
      f.create<arith::BitcastOp>(bits, fraction), exponent);
  result = f.create<arith::BitcastOp>(op.getType(), result);

  auto replaceWhere = [&](arith::CmpFPredicate predicate, double bound,
                          Value replacement) {
    Value outside = f.create<arith::CmpFOp>(predicate, x, f.f32(bound));
    result = f.create<arith::SelectOp>(outside, replacement, result);
  };
  // The product is infinite for a large x, and NaN for NaN.
  replaceWhere(arith::CmpFPredicate::UGT, kHighest,
               f.multiply(x, f.f32(INFINITY)));
  replaceWhere(arith::CmpFPredicate::OLT, kLowest, f.f32(0));
  rewriter.replaceOp(op, result);
  return success();
}

/// A GPU's instruction. Unlike `math.exp2`, it gives zero in place of a
/// subnormal result, and so needs no scaling around it.
Value emitNativeExp2(Formula &f, Value power) {
  auto type = dyn_cast<VectorType>(power.getType());
  if (!type)
    return f
        .create<LLVM::CallIntrinsicOp>(
            power.getType(), f.getStringAttr("llvm.nvvm.ex2.approx.ftz.f"),
            power)
        .getResult(0);
  Value result = power;
  for (int64_t lane = 0; lane < type.getNumElements(); ++lane)
    result = f.create<vector::InsertOp>(
        emitNativeExp2(f, f.create<vector::ExtractOp>(power, lane)), result,
        lane);
  return result;
}

/// exp(x) = 2^t · (1 + e·ln 2), where t is x·log2(e) as rounded and e is what
/// that rounding lost.
LogicalResult expandExpToExp2(math::ExpOp op, PatternRewriter &rewriter) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  constexpr double kLog2E = static_cast<float>(std::numbers::log2e);

  Formula f(op, rewriter);
  Value x = op.getOperand(), log2e = f.f32(kLog2E);
  Value power = f.multiply(x, log2e);
  Value lost = f.fma(x, log2e, f.create<arith::NegFOp>(power));
  lost = f.fma(x, f.f32(std::numbers::log2e - kLog2E), lost);
  Value correction = f.fma(lost, f.f32(std::numbers::ln2), f.f32(1));
  // Where 2^t is 0 or infinite, it may be anything, NaN included.
  correction =
      f.create<arith::MinNumFOp>(f.create<math::AbsFOp>(correction), f.f32(2));
  rewriter.replaceOp(op, f.multiply(emitNativeExp2(f, power), correction));
  return success();
}

struct ExpandMath : impl::ExpandMathPassBase<ExpandMath> {
  using Base::Base;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(expandSine<math::SinOp, 0>);
    patterns.add(expandSine<math::CosOp, 1>);
    patterns.add(nativeExp2 ? expandExpToExp2 : expandExp);
    populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
      return name == math::LogOp::getOperationName() ||
             name == math::TanhOp::getOperationName() ||
             name == math::ErfOp::getOperationName();
    });
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace kerf::codegen
