#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_SHAREVALUES
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

Value createShare(OpBuilder &builder, Value value) {
  return builder.create<ShareOp>(value.getLoc(), value.getType(), value);
}

void shareWithUsers(Value value) {
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  Value shared = createShare(builder, value);
  value.replaceAllUsesExcept(shared, shared.getDefiningOp());
}

struct ShareValues : impl::ShareValuesBase<ShareValues> {
  void runOnOperation() override {
    int64_t nextId = 0;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.getName() == "main" || function->hasAttr(kSetupAttr))
        continue;
      Block &body = function.front();
      OpBuilder builder(body.getTerminator());
      for (OpOperand &returned : body.getTerminator()->getOpOperands())
        returned.set(createShare(builder, returned.get()));

      for (Operation &op : llvm::make_early_inc_range(body))
        for (Value result : op.getResults())
          if (result.hasNUsesOrMore(2))
            shareWithUsers(result);
      for (Value argument : llvm::reverse(body.getArguments()))
        shareWithUsers(argument);

      for (Operation &op : body.without_terminator())
        op.setAttr(kIdAttr, builder.getI64IntegerAttr(nextId++));
    }
  }
};

} // namespace
} // namespace kerf
