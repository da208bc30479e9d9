// What every target needs to know about a kernel: which loops each op depends
// on, and how many trips over the reduce loops its reductions take.

#ifndef KERF_COMPILER_CODEGEN_KERNELANALYSIS_H
#define KERF_COMPILER_CODEGEN_KERNELANALYSIS_H

#include "dialects/exec/KernelOps.h"

#include "llvm/ADT/SmallBitVector.h"

#include <optional>

namespace kerf::codegen {

/// What `exec.load` and `exec.store` have in common.
struct Access {
  mlir::Operation *op;
  unsigned argument;
  mlir::Type element;
  llvm::ArrayRef<int64_t> strides;
  int64_t offset, rowStride;
  /// Either may be null.
  mlir::Value row, mask;

  static std::optional<Access> of(mlir::Operation *op);
  bool isStore() const { return llvm::isa<exec::StoreOp>(op); }
  int64_t getElementBytes() const {
    return (element.getIntOrFloatBitWidth() + 7) / 8;
  }
};

using Ops = llvm::SmallVector<mlir::Operation *>;

/// The reductions and stores that share one trip over the reduce loops. Softmax
/// takes three: the maximum, the sum and the store.
struct Sweep {
  llvm::SmallVector<exec::ReduceOp> reductions;
  llvm::SmallVector<exec::StoreOp> stores;
  /// The ops that compute their operands, in order. What two sweeps need is
  /// computed in both.
  Ops inputs;
};

class KernelAnalysis {
public:
  explicit KernelAnalysis(exec::KernelOp kernel);

  llvm::ArrayRef<int64_t> sizes;
  llvm::SmallVector<unsigned> parallelLoops, reduceLoops;
  /// Those that contribute to a store, and the stores.
  llvm::SmallVector<Access> accesses;
  /// Only the last one stores, so no load sees a value of this kernel.
  llvm::SmallVector<Sweep> sweeps;
  /// The stores that depend on no reduce loop. They follow the sweeps.
  Sweep epilogue;

  /// The loops along which the op's result or effect may change.
  const llvm::SmallBitVector &getLoops(mlir::Operation *op) const {
    return dependences.at(op);
  }
  bool isReduceLoop(unsigned loop) const { return reduceSet[loop]; }
  int64_t countPoints(llvm::ArrayRef<unsigned> loops) const;
  bool isStored(unsigned argument) const;
  /// Of the elements that an access touches, if no two points share one.
  int64_t getBytes(const Access &access) const;
  /// What the kernel must read and write, each element once.
  int64_t getMovedBytes() const;

  /// The ops that `roots` use, directly or not, as far back as a reduction.
  Ops getInputs(llvm::ArrayRef<mlir::Operation *> roots) const;

  /// Whether neighbouring points of `loop` touch elements that are neither the
  /// same nor neighbours.
  bool isScattered(const Access &access, unsigned loop) const;
  /// The loop along which `width` points at a time cost the least. None if no
  /// loop may run out of order.
  std::optional<unsigned> chooseLaneLoop(int64_t width) const;
  /// In a transpose, the parallel loop that is contiguous for an access that
  /// `laneLoop` scatters.
  std::optional<unsigned> findCrossingLoop(unsigned laneLoop) const;

  /// In a serial kernel, a value such that points can only collide where it is
  /// equal. Null if none is known.
  mlir::Value findCollisionKey() const;

private:
  void findLiveOps(exec::KernelOp kernel);
  void findDependences();
  void scheduleSweeps();

  bool serial;
  llvm::SmallBitVector reduceSet;
  Ops liveOps;
  llvm::DenseMap<mlir::Operation *, llvm::SmallBitVector> dependences;
};

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_KERNELANALYSIS_H
