#include "dialects/dist/DistDialect.h"
#include "dialects/graph/Formula.h"
#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_UNDROPEVALUATION
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// `graph.dropout` has decomposed into `select(bits >= bound, x * scale, 0)`.
/// Null for any other choice.
MulOp scalingOf(SelectOp select) {
  auto isKept = select->getOperand(0).getDefiningOp<CompareOp>();
  if (!isKept || !isKept->getOperand(0).getDefiningOp<RandomBitsOp>())
    return nullptr;
  return select->getOperand(1).getDefiningOp<MulOp>();
}

class Undropper {
public:
  explicit Undropper(ModuleOp module) : symbols(module) {}

  /// The function itself, if it has no dropout.
  StringRef undropped(StringRef name) {
    auto function = symbols.lookup<func::FuncOp>(name);
    if (func::FuncOp known = copies.lookup(function))
      return known.getName();
    OwningOpRef<func::FuncOp> copy = function.clone();
    bool isChanged = false;
    for (Operation &op : copy->front())
      isChanged |= undrop(&op);
    if (!isChanged)
      return (copies[function] = function).getName();
    copy->setName((name + "_undropped").str());
    return symbols.insert(copies[function] = copy.release(),
                          ++Block::iterator(function));
  }

private:
  bool undrop(Operation *op) {
    if (auto call = dyn_cast<func::CallOp>(op)) {
      StringRef before = call.getCallee();
      call.setCallee(undropped(before));
      return call.getCallee() != before;
    }
    if (auto attention = dyn_cast<AttentionOp>(op); attention && drops(op)) {
      attention.getSeedsMutable().clear();
      attention.removeDropoutAttr();
      return true;
    }
    auto select = dyn_cast<SelectOp>(op);
    MulOp scaling = select ? scalingOf(select) : nullptr;
    if (!scaling)
      return false;
    // The product stays, as it also converts to f32.
    OpBuilder builder(scaling);
    scaling->setOperand(1, Formula(builder, op->getLoc()).number(1).value);
    select->replaceAllUsesWith(scaling);
    return true;
  }

  SymbolTable symbols;
  DenseMap<func::FuncOp, func::FuncOp> copies;
};

struct UndropEvaluation : impl::UndropEvaluationBase<UndropEvaluation> {
  void runOnOperation() override {
    Undropper undropper(getOperation());
    for (auto stage : getOperation().getOps<dist::StageOp>())
      if (stage.getProgram() == dist::StageProgram::Evaluate)
        stage.walk([&](dist::RunOp run) {
          run.setFunction(undropper.undropped(run.getFunction()));
        });
  }
};

} // namespace
} // namespace kerf
