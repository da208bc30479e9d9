// A stage's parameters, packed into the buffers that are reduced, gathered and
// updated as one.

#ifndef KERF_PASSES_STATE_BUCKET_H
#define KERF_PASSES_STATE_BUCKET_H

#include "dialects/dist/DistDialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <list>

namespace kerf {

struct Bucket {
  struct Member {
    dist::VariableOp weight, master, gradient;
    /// In elements.
    int64_t start = 0;
    /// Its gradient need not start from zeros.
    bool isOverwritten = false;
  };
  llvm::SmallVector<Member> members;
  /// One for each member, if they are trained.
  llvm::SmallVector<dist::UpdateOp> updates;

  /// The ZeRO stage that applies to it, and the axes that its chunks lie on.
  int64_t zero = 0;
  Axes owners;
  int64_t chunk = 0;
  /// Those that it has. Without ZeRO, weights that are no floats stay apart.
  dist::VariableOp weights, masters, gradients;

  int64_t elements() const { return chunk * sizeOf(owners); }
};

/// It points into itself, so it must stay where it is.
struct StageBuckets {
  /// Its step, and its evaluation if it has one.
  dist::StageOp stage, evaluation;
  /// In an order that all stages agree on.
  std::vector<Bucket> buckets;
  /// Each stands for a variable that spans several members.
  std::list<Bucket::Member> spans;
  /// By the name of a member's variable, or a span's.
  llvm::DenseMap<mlir::StringAttr, std::pair<Bucket *, Bucket::Member *>>
      places;

  /// The bucket and member whose variable this buffer is, or nulls.
  std::pair<Bucket *, Bucket::Member *> find(mlir::Value buffer) const;
};

/// Declares each stage's buckets, and moves its parameters' variables into
/// them.
mlir::FailureOr<std::list<StageBuckets>>
formBuckets(mlir::ModuleOp module, mlir::SymbolTable &symbols);

} // namespace kerf

#endif // KERF_PASSES_STATE_BUCKET_H
