// The variables that all of a stage's parts share, and what the start and the
// end of a step do to them.

#ifndef KERF_PASSES_PIPELINE_STAGEVARIABLES_H
#define KERF_PASSES_PIPELINE_STAGEVARIABLES_H

#include "dialects/dist/DistDialect.h"
#include "dialects/graph/GraphDialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kerf {

struct Stage {
  int64_t index = 0;
  /// Before the first micro-batch, and after the last.
  mlir::func::FuncOp begin, end;
  /// Changes the weights and the buffers. Without training, it is `end`.
  mlir::func::FuncOp update;
  /// Inputs, weights and set-up values by the value of `@main` that each holds,
  /// and gradients by their parameter's.
  llvm::DenseMap<mlir::Value, dist::VariableOp> variables, gradients;
  dist::VariableOp loss;
  /// By a buffer that this stage assigns.
  llvm::DenseMap<mlir::Value, dist::VariableOp> nextValues;
};

inline mlir::OpBuilder atEndOf(mlir::func::FuncOp function) {
  return mlir::OpBuilder::atBlockTerminator(&function.front());
}

class StageVariables {
public:
  StageVariables(mlir::ModuleOp module, mlir::SymbolTable &symbols);

  dist::VariableOp declare(const Stage &stage, dist::Role role,
                           mlir::Type tensor, int64_t slots = 1);
  /// Has the stage hold its piece of an input or a parameter.
  void hold(Stage &stage, dist::ShardOp shard);
  /// Likewise for parameters that are joined, and for a view of them all.
  void hold(Stage &stage, dist::JoinOp join);
  /// Of a parameter's shard, or of a join of those.
  dist::VariableOp gradientOf(Stage &stage, mlir::Value parameter);
  /// A sum over the micro-batches, which the end of the step completes.
  dist::VariableOp lossOf(Stage &stage, mlir::Type tensor);
  dist::VariableOp declareOutput(const Stage &stage, graph::OutputOp output);
  /// Holds a buffer's next value until the step ends.
  dist::VariableOp declareNext(Stage &stage, graph::AssignOp assign);

  /// Gives a parameter its master copy and its update, in each stage that holds
  /// it.
  void finishParameter(llvm::MutableArrayRef<Stage> stages,
                       dist::ShardOp parameter, bool train);

private:
  dist::VariableOp declareSpan(const Stage &stage,
                               llvm::ArrayRef<dist::VariableOp> pieces);
  dist::VariableOp declareShard(const Stage &stage, dist::Role role,
                                dist::ShardOp shard);

  mlir::SymbolTable &symbols;
  Mesh mesh;
  llvm::DenseMap<mlir::Value, int64_t> parameterIndices;
  int64_t declared = 0;
};

} // namespace kerf

#endif // KERF_PASSES_PIPELINE_STAGEVARIABLES_H
