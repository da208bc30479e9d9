#include "dialects/graph/Scalar.h"
#include "dialects/graph/GraphDialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kerf::graph {

Scalar Scalar::constant(OpBuilder &builder, Location location, Type element,
                        double number) {
  TypedAttr attribute =
      isa<FloatType>(element)
          ? TypedAttr(builder.getF32FloatAttr(static_cast<float>(number)))
          : builder.getIntegerAttr(element, static_cast<int64_t>(number));
  return {builder, builder.create<arith::ConstantOp>(location, attribute)};
}

Scalar Scalar::like(double number) const {
  return constant(*builder, value.getLoc(), value.getType(), number);
}

Scalar Scalar::convertTo(Type element) const {
  Type type = isa<FloatType>(element) ? builder->getF32Type() : element;
  if (type == value.getType())
    return *this;
  if (type.isInteger(1))
    return compare(Predicate::Ne, *this, like(0));
  if (isFloat())
    return build<arith::FPToSIOp>(type, value);
  if (!value.getType().isInteger(1))
    return build<arith::SIToFPOp>(type, value);
  return type.isF32() ? build<arith::UIToFPOp>(type, value)
                      : build<arith::ExtUIOp>(type, value);
}

template <typename FloatOp, typename IntegerOp>
static Scalar binary(Scalar a, Scalar b) {
  return a.isFloat() ? a.build<FloatOp>(a.get(), b.get())
                     : a.build<IntegerOp>(a.get(), b.get());
}

Scalar operator+(Scalar a, Scalar b) {
  return binary<arith::AddFOp, arith::AddIOp>(a, b);
}
Scalar operator-(Scalar a, Scalar b) {
  return binary<arith::SubFOp, arith::SubIOp>(a, b);
}
Scalar operator*(Scalar a, Scalar b) {
  return binary<arith::MulFOp, arith::MulIOp>(a, b);
}
Scalar operator/(Scalar a, Scalar b) {
  return binary<arith::DivFOp, arith::DivSIOp>(a, b);
}
Scalar operator&(Scalar a, Scalar b) {
  return a.build<arith::AndIOp>(a.get(), b.get());
}
Scalar operator-(Scalar a) {
  return a.isFloat() ? a.build<arith::NegFOp>(a.get()) : 0 - a;
}
Scalar max(Scalar a, Scalar b) {
  return binary<arith::MaximumFOp, arith::MaxSIOp>(a, b);
}
Scalar min(Scalar a, Scalar b) {
  return binary<arith::MinimumFOp, arith::MinSIOp>(a, b);
}

Scalar compare(Predicate predicate, Scalar a, Scalar b) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  // In the order of `Predicate`.
  constexpr F kFloat[] = {F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  constexpr I kInteger[] = {I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  auto at = static_cast<size_t>(predicate);
  return a.isFloat() ? a.build<arith::CmpFOp>(kFloat[at], a.get(), b.get())
                     : a.build<arith::CmpIOp>(kInteger[at], a.get(), b.get());
}

Scalar select(Scalar condition, Scalar a, Scalar b) {
  return a.build<arith::SelectOp>(condition.get(), a.get(), b.get());
}

Scalar exp(Scalar x) { return x.build<math::ExpOp>(x.get()); }
Scalar log(Scalar x) { return x.build<math::LogOp>(x.get()); }
Scalar sqrt(Scalar x) { return x.build<math::SqrtOp>(x.get()); }
Scalar sin(Scalar x) { return x.build<math::SinOp>(x.get()); }
Scalar cos(Scalar x) { return x.build<math::CosOp>(x.get()); }
Scalar tanh(Scalar x) { return x.build<math::TanhOp>(x.get()); }
Scalar erf(Scalar x) { return x.build<math::ErfOp>(x.get()); }
Scalar abs(Scalar x) { return x.build<math::AbsFOp>(x.get()); }

static Scalar is(Scalar x, Predicate predicate, double number) {
  return compare(predicate, x, x.like(number));
}

Scalar sign(Scalar x) {
  return select(is(x, Predicate::Gt, 0), x.like(1),
                select(is(x, Predicate::Lt, 0), x.like(-1), x.like(0)));
}

Scalar floor(Scalar x) {
  // From 2²³ on, every f32 is whole.
  Scalar isSmall = is(abs(x), Predicate::Lt, 0x1p23);
  Type real = x.get().getType();
  Scalar whole = select(isSmall, x, x.like(0))
                     .convertTo(IntegerType::get(real.getContext(), 32))
                     .convertTo(real);
  return select(isSmall,
                select(compare(Predicate::Gt, whole, x), -1 + whole, whole), x);
}

Scalar log1p(Scalar x) {
  // The quotient makes up for the rounding of the sum.
  Scalar sum = 1 + x, kept = -1 + sum;
  Scalar correction =
      select(compare(Predicate::Eq, kept, x), x.like(1), x / kept);
  return select(is(kept, Predicate::Eq, 0), x, log(sum) * correction);
}

Scalar pow(Scalar base, Scalar exponent) {
  auto isWhole = [](Scalar x) { return compare(Predicate::Eq, floor(x), x); };
  Scalar size = exp(exponent * log(abs(base)));
  Scalar ofNegative =
      select(isWhole(exponent), select(isWhole(0.5 * exponent), size, -size),
             base.like(std::numeric_limits<double>::quiet_NaN()));
  return select(is(exponent, Predicate::Eq, 0), base.like(1),
                select(is(base, Predicate::Lt, 0), ofNegative, size));
}

} // namespace kerf::graph
