// Writes a group of fused ops as one `exec.kernel`.

#ifndef KERF_PASSES_LOWER_KERNELBUILDER_H
#define KERF_PASSES_LOWER_KERNELBUILDER_H

#include "dialects/dist/DistDialect.h"
#include "dialects/exec/KernelOps.h"
#include "dialects/graph/GraphDialect.h"

#include "llvm/ADT/MapVector.h"

namespace kerf {

/// On a `graph.select`: where its condition is false, nothing needs its result
/// or any other that is fused with it. The kernel then touches no memory there.
inline constexpr llvm::StringLiteral kGuardAttr = "exec.guard";

/// On an op with a bf16 result: a kernel rounds that even if it is not stored.
inline constexpr llvm::StringLiteral kRoundsAttr = "exec.rounds";

/// For each dimension of a tensor, the kernel's loop that runs along it.
using LoopMap = llvm::SmallVector<int, 4>;

struct Fusion {
  Shape loops;
  /// In increasing order.
  llvm::SmallVector<int64_t> reduce;
  /// The root comes first, and each op before those that it uses. The map is
  /// that of the op's result, or of the value that it adds or inserts.
  llvm::MapVector<mlir::Operation *, LoopMap> members;

  mlir::Operation *root() const { return members.front().first; }
  /// The loops along an operand of a member, or nothing if the member does not
  /// read it point by point, as a slice or a lookup does not.
  std::optional<LoopMap> loopsOf(mlir::OpOperand &use,
                                 const LoopMap &owner) const;
  /// The value that a member computes, adds or inserts.
  static mlir::Value valueOf(mlir::Operation *member);
};

struct Kernel {
  mlir::OwningOpRef<exec::KernelOp> op;
  /// Its arguments: tensors that it reads and buffers that it updates, then its
  /// results.
  llvm::SmallVector<mlir::Value> inputs, outputs;
  /// Stores that it has taken over.
  llvm::SmallVector<mlir::Operation *> absorbed;
};

Kernel buildKernel(const Fusion &fusion);

/// Adds a scatter's rows onto `buffer`.
Kernel buildScatterKernel(graph::ScatterOp scatter, mlir::Value buffer);

} // namespace kerf

#endif // KERF_PASSES_LOWER_KERNELBUILDER_H
