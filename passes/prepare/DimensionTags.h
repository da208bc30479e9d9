// Which dimensions are the batch, and which the sequence.

#ifndef KERF_PASSES_PREPARE_DIMENSIONTAGS_H
#define KERF_PASSES_PREPARE_DIMENSIONTAGS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace kerf {

/// Carries the inputs' tags through the factor rules and calls of a module: two
/// dimensions are alike when one factor is the major factor of both.
class DimensionTags {
public:
  explicit DimensionTags(mlir::ModuleOp module);

  bool isBatch(mlir::Value tensor, int64_t dim) const {
    return isIn(batch, tensor, dim);
  }
  bool isSequence(mlir::Value tensor, int64_t dim) const {
    return isIn(sequence, tensor, dim);
  }
  std::optional<int64_t> findBatch(mlir::Value tensor) const;

private:
  using Dimension = std::pair<mlir::Value, int64_t>;

  void uniteAll(mlir::ValueRange first, mlir::ValueRange second);
  bool isIn(const llvm::DenseSet<Dimension> &leaders, mlir::Value tensor,
            int64_t dim) const;

  llvm::EquivalenceClasses<Dimension> classes;
  llvm::DenseSet<Dimension> batch, sequence;
};

} // namespace kerf

#endif // KERF_PASSES_PREPARE_DIMENSIONTAGS_H
