// Which dimensions are the batch, and which the sequence.

#ifndef KERF_PASSES_PREPARE_DIMENSIONTAGS_H
#define KERF_PASSES_PREPARE_DIMENSIONTAGS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace kerf {

/// Carries the inputs' tags through the factor rules and calls of a module.
class DimensionTags {
public:
  enum Tag : uint8_t { Batch, Sequence };

  explicit DimensionTags(mlir::ModuleOp module);

  /// Whether the tag is the dimension's major factor, so that splitting one
  /// splits the other. When [batch, sequence] is reshaped into rows, the batch
  /// leads them.
  bool leads(Tag tag, mlir::Value tensor, int64_t dim) const {
    return led[tag].contains(leaderOf({tensor, dim}));
  }
  /// Whether the dimension grows with the tag. Those rows hold both tags.
  bool holds(Tag tag, mlir::Value tensor, int64_t dim) const {
    return held[tag].contains(leaderOf({tensor, dim}));
  }
  /// Whether some op needs the dimension whole, as attention does the size of a
  /// head.
  bool isWholeSomewhere(mlir::Value tensor, int64_t dim) const {
    return whole.contains(leaderOf({tensor, dim}));
  }
  /// The first dimension that the batch leads.
  std::optional<int64_t> findBatch(mlir::Value tensor) const;

private:
  /// A tensor's dimension or, when negative, a factor of the op that makes the
  /// tensor.
  using Node = std::pair<mlir::Value, int64_t>;
  /// A dimension with several factors, and their sizes.
  struct Compound {
    Node whole;
    llvm::SmallVector<std::pair<Node, int64_t>> parts;
  };

  void addRule(mlir::Operation *op);
  void uniteAll(mlir::ValueRange first, mlir::ValueRange second);
  void spread(Tag tag, int64_t size);
  Node leaderOf(Node node) const;

  llvm::EquivalenceClasses<Node> classes;
  std::vector<Compound> compounds;
  llvm::DenseSet<Node> led[2], held[2], whole;
};

} // namespace kerf

#endif // KERF_PASSES_PREPARE_DIMENSIONTAGS_H
