#include "passes/Passes.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_INLINEHELPERS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

bool isLayer(func::CallOp call) {
  return llvm::any_of(call.getOperands(), [](Value operand) {
    return operand.getDefiningOp<ParameterOp>();
  });
}

void inlineCalls(func::FuncOp function, SymbolTable &symbols) {
  auto calls = llvm::to_vector(function.getOps<func::CallOp>());
  while (!calls.empty()) {
    func::CallOp call = calls.pop_back_val();
    if (isLayer(call)) {
      call->setAttr(kLayerAttr, UnitAttr::get(call.getContext()));
      continue;
    }
    Block &body = symbols.lookup<func::FuncOp>(call.getCallee()).front();
    IRMapping mapping;
    mapping.map(body.getArguments(), call.getOperands());
    OpBuilder builder(call);
    for (Operation &op : body.without_terminator())
      if (auto inner = dyn_cast<func::CallOp>(builder.clone(op, mapping)))
        calls.push_back(inner);
    for (auto [result, returned] :
         llvm::zip(call.getResults(), body.getTerminator()->getOperands()))
      result.replaceAllUsesWith(mapping.lookup(returned));
    call.erase();
  }
  eraseUnusedOps(function.front());
}

struct InlineHelpers : impl::InlineHelpersBase<InlineHelpers> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    for (auto function : module.getOps<func::FuncOp>())
      inlineCalls(function, symbols);

    DenseSet<Operation *> used = {getMain(module)};
    for (auto call : getMain(module).getOps<func::CallOp>())
      used.insert(symbols.lookup(call.getCallee()));
    for (auto function :
         llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
      if (!used.contains(function))
        function.erase();
  }
};

} // namespace
} // namespace kerf
