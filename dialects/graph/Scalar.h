// Arithmetic on one element inside a kernel, written as a formula. Each
// operation builds its `arith` or `math` op.

#ifndef KERF_DIALECTS_GRAPH_SCALAR_H
#define KERF_DIALECTS_GRAPH_SCALAR_H

#include "mlir/IR/Builders.h"

namespace kerf::graph {

enum class Predicate : uint32_t;

/// An f32, i32 or i1. bf16 exists in memory only.
class Scalar {
public:
  Scalar() = default;
  Scalar(mlir::OpBuilder &builder, mlir::Value value)
      : builder(&builder), value(value) {}

  /// A constant that a tensor of `element`s could hold.
  static Scalar constant(mlir::OpBuilder &builder, mlir::Location location,
                         mlir::Type element, double number);

  /// A constant of this scalar's type.
  Scalar like(double number) const;
  Scalar convertTo(mlir::Type element) const;

  bool isFloat() const { return value.getType().isF32(); }
  mlir::Value get() const { return value; }

  template <typename Op, typename... Args>
  Scalar build(Args... args) const {
    return {*builder, builder->create<Op>(value.getLoc(), args...)};
  }

private:
  mlir::OpBuilder *builder = nullptr;
  mlir::Value value;
};

Scalar operator+(Scalar a, Scalar b);
Scalar operator-(Scalar a, Scalar b);
Scalar operator*(Scalar a, Scalar b);
Scalar operator/(Scalar a, Scalar b);
Scalar operator&(Scalar a, Scalar b);
Scalar operator-(Scalar a);
inline Scalar operator+(double a, Scalar b) { return b.like(a) + b; }
inline Scalar operator-(double a, Scalar b) { return b.like(a) - b; }
inline Scalar operator*(double a, Scalar b) { return b.like(a) * b; }
inline Scalar operator*(Scalar a, double b) { return a * a.like(b); }
inline Scalar operator/(double a, Scalar b) { return b.like(a) / b; }

Scalar max(Scalar a, Scalar b);
Scalar min(Scalar a, Scalar b);
Scalar compare(Predicate predicate, Scalar a, Scalar b);
Scalar select(Scalar condition, Scalar a, Scalar b);

Scalar abs(Scalar x);
Scalar sign(Scalar x);
Scalar floor(Scalar x);
Scalar exp(Scalar x);
Scalar log(Scalar x);
Scalar log1p(Scalar x);
Scalar pow(Scalar base, Scalar exponent);
Scalar sqrt(Scalar x);
Scalar sin(Scalar x);
Scalar cos(Scalar x);
Scalar tanh(Scalar x);
Scalar erf(Scalar x);
inline Scalar sigmoid(Scalar x) { return 1 / (1 + exp(-x)); }

} // namespace kerf::graph

#endif // KERF_DIALECTS_GRAPH_SCALAR_H
