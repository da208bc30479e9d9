#include "passes/Passes.h"
#include "passes/prepare/DimensionTags.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_INFERPORTS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// Narrows an input's range to what the ops that `value` reaches can take.
void boundByUses(InputOp input, Value value, SymbolTable &symbols,
                 DenseSet<Value> &seen) {
  if (!seen.insert(value).second)
    return;
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    if (auto call = dyn_cast<func::CallOp>(user)) {
      boundByUses(input,
                  symbols.lookup<func::FuncOp>(call.getCallee())
                      .getArgument(use.getOperandNumber()),
                  symbols, seen);
    } else if (isa<func::ReturnOp>(user)) {
      StringRef callee = cast<func::FuncOp>(user->getParentOp()).getName();
      for (auto caller : input->getBlock()->getOps<func::CallOp>())
        if (caller.getCallee() == callee)
          boundByUses(input, caller.getResult(use.getOperandNumber()), symbols,
                      seen);
    } else if (isa<SliceOp, ReshapeOp, CopyOp>(user) &&
               use.getOperandNumber() == 0) {
      boundByUses(input, user->getResult(0), symbols, seen);
    } else if (auto factored = dyn_cast<FactorOp>(user)) {
      FactorRule rule = factored.getFactorRule();
      if (!rule.positions ||
          rule.positions->operand != static_cast<int>(use.getOperandNumber()))
        continue;
      auto size =
          static_cast<uint64_t>(rule.find(rule.positions->factor)->size);
      // A value is ignored only if every op that looks it up ignores it.
      if (!input.getLimit() || input.getIgnored() != rule.positions->ignored)
        input.setIgnored(input.getLimit() ? std::nullopt
                                          : rule.positions->ignored);
      input.setLimit(std::min(size, input.getLimit().value_or(size)));
    }
  }
}

struct InferPorts : impl::InferPortsBase<InferPorts> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    func::FuncOp main = getMain(getOperation());
    for (InputOp input : main.getOps<InputOp>())
      if (DenseSet<Value> seen; !holdsFloats(input))
        boundByUses(input, input, symbols, seen);
    DimensionTags tags(getOperation());
    for (OutputOp output : main.getOps<OutputOp>())
      output.setBatch(tags.findBatch(output.getValue()));
    for (AssignOp assign : main.getOps<AssignOp>())
      for (int64_t dim : llvm::seq(assign.getValue().getType().getRank()))
        if (tags.holds(DimensionTags::Batch, assign.getValue(), dim) ||
            tags.holds(DimensionTags::Sequence, assign.getValue(), dim)) {
          assign.emitOpError("gives a buffer a dimension of the batch or the "
                             "sequence; reduce over it first");
          return signalPassFailure();
        }
  }
};

} // namespace
} // namespace kerf
