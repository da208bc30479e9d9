// Builds graph ops in index notation. Derivatives and decompositions are
// written with it, in the indices of the op that they come from, so each op
// that they build can take that op's strategy.

#ifndef KERF_DIALECTS_GRAPH_FORMULA_H
#define KERF_DIALECTS_GRAPH_FORMULA_H

#include "dialects/graph/GraphDialect.h"

#include "mlir/IR/Builders.h"

namespace kerf::graph {

/// `tensor` with the indices `abc…`.
inline Indexed indexed(mlir::Value tensor) {
  return {tensor, defaultIndices(typeOf(tensor).getRank())};
}

/// Gives each op that a builder makes the `graph.id`, and any strategy, of
/// `origin`.
struct IdListener : mlir::OpBuilder::Listener {
  explicit IdListener(mlir::Operation *origin)
      : attributes(origin->getDiscardableAttrDictionary()) {}

  void notifyOperationInserted(mlir::Operation *op,
                               mlir::OpBuilder::InsertPoint) override {
    op->setDiscardableAttrs(attributes);
  }

  mlir::DictionaryAttr attributes;
};

/// Floats come out in f32; `convert` narrows them.
class Formula {
public:
  Formula(mlir::OpBuilder &builder, mlir::Location location)
      : builder(builder), location(location) {}
  /// For the indices of `op`, whose operands `operand` then gives.
  Formula(mlir::OpBuilder &builder, FactorOp op);

  Indexed operand(unsigned i) const;
  Indexed result(unsigned i = 0) const;

  Indexed number(double value);
  Indexed integer(int64_t value);
  Indexed iota(char index, int64_t size);
  /// With the indices `abc…`.
  Indexed randomBits(mlir::ValueRange key, int64_t stream, const Shape &shape);

  Indexed add(const Indexed &a, const Indexed &b) { return map<AddOp>({a, b}); }
  Indexed sub(const Indexed &a, const Indexed &b) { return map<SubOp>({a, b}); }
  Indexed mul(const Indexed &a, const Indexed &b) { return map<MulOp>({a, b}); }
  Indexed div(const Indexed &a, const Indexed &b) { return map<DivOp>({a, b}); }
  Indexed compare(Predicate predicate, const Indexed &a, const Indexed &b);
  Indexed select(const Indexed &condition, const Indexed &a, const Indexed &b);

  /// An elementwise op, over all the indices of its operands.
  template <typename Op>
  Indexed map(llvm::ArrayRef<Indexed> operands,
              llvm::ArrayRef<mlir::NamedAttribute> attributes = {}) {
    return map(Op::getOperationName(), operands, {}, attributes);
  }

  /// Over the indices that `keep` lacks.
  Indexed reduce(Reduction kind, const Indexed &x, const std::string &keep);
  Indexed sum(const Indexed &x, const std::string &keep) {
    return reduce(Reduction::Sum, x, keep);
  }
  /// The result has the indices and the shape of `like`.
  Indexed einsum(const Indexed &a, const Indexed &b, const Indexed &like);
  /// Position i along `dim` of the result, which has `size` of them, is
  /// position `i + start + shift` of `x`, or zero.
  Indexed slice(const Indexed &x, int64_t dim, int64_t start, int64_t size,
                mlir::Value shift = {});

  /// `x` broadcast or transposed to `indices` and `shape`.
  Indexed copy(const Indexed &x, const std::string &indices,
               const Shape &shape);
  Indexed convert(const Indexed &x, mlir::Type element);

  template <typename Op, typename... Args>
  Op create(Args &&...args) {
    return builder.create<Op>(location, std::forward<Args>(args)...);
  }
  mlir::RankedTensorType tensor(const Shape &shape, mlir::Type element = {});
  mlir::MLIRContext *getContext() const { return builder.getContext(); }

protected:
  Indexed map(llvm::StringRef name, llvm::ArrayRef<Indexed> operands,
              mlir::Type element,
              llvm::ArrayRef<mlir::NamedAttribute> attributes);
  Indexed createMap(llvm::StringRef name, llvm::ArrayRef<Indexed> operands,
                    const std::string &indices, mlir::RankedTensorType type,
                    llvm::ArrayRef<mlir::NamedAttribute> attributes = {});

  mlir::OpBuilder &builder;
  mlir::Location location;
  FactorOp op;
};

/// The formula for one op's backward pass.
class Derivative : public Formula {
public:
  /// `wanted` has the element type of each operand's gradient, or null if the
  /// operand needs none.
  Derivative(mlir::OpBuilder &builder, FactorOp op, mlir::Value cotangent,
             llvm::ArrayRef<mlir::Type> wanted)
      : Formula(builder, op), dy(cotangent), wanted(wanted),
        gradients(wanted.size()) {}

  /// The gradient of the op's result.
  Indexed cotangent() const { return {dy, result().indices}; }
  bool needs(unsigned operand) const { return bool(wanted[operand]); }

  /// Sets an operand's gradient, if it needs one, to what `compute` returns:
  /// summed over the indices that the operand lacks, broadcast along those that
  /// the gradient lacks, and in the right element type.
  void give(unsigned operand, llvm::function_ref<Indexed()> compute);

  /// Replaces the op by one that also returns its `statistic`, of this shape.
  Indexed saveStatistic(const Shape &shape);

  llvm::ArrayRef<mlir::Value> getGradients() const { return gradients; }
  /// The op, or what `saveStatistic` put in its place. The caller erases the
  /// old.
  mlir::Operation *getForwardOp() const { return op; }

private:
  mlir::Value dy;
  llvm::SmallVector<mlir::Type> wanted;
  llvm::SmallVector<mlir::Value> gradients;
};

} // namespace kerf::graph

#endif // KERF_DIALECTS_GRAPH_FORMULA_H
