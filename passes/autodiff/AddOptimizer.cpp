#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

bool getsGradient(ParameterOp parameter, SymbolTable &symbols) {
  return llvm::any_of(parameter->getUses(), [&](OpOperand &use) {
    auto call = dyn_cast<func::CallOp>(use.getOwner());
    if (!call)
      return false;
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    return llvm::any_of(callee.getArgument(use.getOperandNumber()).getUsers(),
                        llvm::IsaPred<AccumulateOp>);
  });
}

struct AddOptimizer : impl::AddOptimizerBase<AddOptimizer> {
  using Base::Base;

  void runOnOperation() override {
    std::optional<Optimizer> kind = symbolizeOptimizer(optimizer);
    if (!kind) {
      getOperation().emitError()
          << "there is no optimizer \"" << optimizer << "\"; use adamw or sgd";
      return signalPassFailure();
    }
    SymbolTable symbols(getOperation());
    func::FuncOp main = getMain(getOperation());
    OpBuilder builder(main.front().getTerminator());
    // As in PyTorch, a parameter without a gradient does not even decay.
    for (ParameterOp parameter : main.getOps<ParameterOp>())
      if (getsGradient(parameter, symbols))
        builder.create<UpdateOp>(parameter.getLoc(), *kind, parameter);
  }
};

} // namespace
} // namespace kerf
