// A function's ops as a line that can be cut into layers.

#ifndef KERF_PASSES_PREPARE_OPCHAIN_H
#define KERF_PASSES_PREPARE_OPCHAIN_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/BitVector.h"

namespace kerf {

/// On a call that `--graph-fold-repeats` made: the products in its layer.
inline constexpr llvm::StringLiteral kProductsAttr = "graph.products";

/// What each value of a block is made from.
class Origins {
public:
  /// The block's other arguments count as inputs.
  explicit Origins(mlir::Block &block,
                   const llvm::BitVector &parameterArguments = {});

  bool hasInput(mlir::Value value) const { return origins.lookup(value).input; }
  bool hasParameter(mlir::Value value) const {
    return origins.lookup(value).parameter;
  }
  bool isWeight(mlir::Value value) const {
    return hasParameter(value) && !hasInput(value);
  }
  bool isConstant(mlir::Value value) const {
    return !hasParameter(value) && !hasInput(value);
  }
  /// Whether an op contracts a weight with something else, as a GEMM or a
  /// convolution does, and a lookup does not. Layers are measured in these.
  bool isProduct(mlir::Operation *op) const;

private:
  struct Origin {
    bool input = false, parameter = false;
  };
  llvm::DenseMap<mlir::Value, Origin> origins;
};

/// For a cut before each op, and after the last: the bytes that earlier ops
/// hand to later ones.
std::vector<int64_t> findCrossingBytes(llvm::ArrayRef<mlir::Operation *> ops);

/// Moves each op that passes `test` down to the first op that computes with it.
void sinkToFirstUsers(mlir::Block &block,
                      llvm::function_ref<bool(mlir::Operation *)> test);

/// A block's computing ops, in an order in which its repeats stand out. It is
/// the order in which they are written, but for what would make one repeat
/// differ from the others.
struct OpChain {
  OpChain(mlir::Block &block, const Origins &origins);

  /// Made from constants alone. They are no part of the chain.
  std::vector<mlir::Operation *> constants;
  /// What prepares a weight stands just before its first user. What several
  /// layers share, such as a mask, stands as early as it can, and so not in the
  /// middle of the first of them.
  std::vector<mlir::Operation *> ops;
  /// Those of them that were moved up.
  llvm::DenseSet<mlir::Operation *> hoisted;
  /// For each op, a hash of its name and types. Attributes are left out, so
  /// layers that differ only in those still form one run.
  std::vector<uint64_t> tokens;
};

} // namespace kerf

#endif // KERF_PASSES_PREPARE_OPCHAIN_H
