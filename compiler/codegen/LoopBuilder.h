// Index arithmetic, branches and loops, in the few forms that kernels need.

#ifndef KERF_COMPILER_CODEGEN_LOOPBUILDER_H
#define KERF_COMPILER_CODEGEN_LOOPBUILDER_H

#include "dialects/exec/KernelOps.h"

namespace kerf::codegen {

using Values = llvm::SmallVector<mlir::Value>;

/// Indices are i64.
class LoopBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  mlir::Value index(int64_t value);
  mlir::Value add(mlir::Value left, mlir::Value right);
  mlir::Value multiply(mlir::Value left, int64_t right);
  mlir::Value minimum(mlir::Value left, int64_t right);
  mlir::Value isBelow(mlir::Value left, int64_t right);
  mlir::Value isEqual(mlir::Value left, mlir::Value right);
  /// The digits of `linear`, most significant first. It must be less than the
  /// product of `radices`.
  Values delinearize(mlir::Value linear, llvm::ArrayRef<int64_t> radices);

  /// `element` itself for one lane, and otherwise a vector.
  static mlir::Type getLanesType(mlir::Type element, int64_t lanes);
  /// Leaves a value that already has that many lanes as it is.
  mlir::Value broadcast(mlir::Value value, int64_t lanes);

  /// The results of `body` where `condition` holds or is null, and `otherwise`
  /// elsewhere.
  Values when(mlir::Value condition, mlir::ValueRange otherwise,
              llvm::function_ref<Values()> body);
  void when(mlir::Value condition, llvm::function_ref<void()> body);
  void loop(mlir::Value begin, mlir::Value end,
            llvm::function_ref<void(mlir::Value)> body);
};

/// Several reductions that advance together, each in `lanes` lanes.
class Accumulators {
public:
  Accumulators(LoopBuilder &builder, llvm::ArrayRef<exec::ReduceOp> reductions,
               int64_t lanes);

  Values getIdentities();
  Values combine(mlir::ValueRange left, mlir::ValueRange right);
  /// Combines `terms(i)` over i in [0, count). A long sum becomes a tree of
  /// short ones, so its rounding error grows with the logarithm of `count`.
  Values fold(int64_t count, llvm::function_ref<Values(mlir::Value)> terms);
  /// Combines the lanes of each value into a scalar.
  Values foldLanes(Values values);

private:
  Values foldRange(mlir::Value begin, mlir::Value end,
                   llvm::function_ref<Values(mlir::Value)> terms);

  LoopBuilder &b;
  llvm::SmallVector<exec::Combiner> combiners;
  int64_t lanes;
};

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_LOOPBUILDER_H
