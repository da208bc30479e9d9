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

} // namespace kerf::graph
