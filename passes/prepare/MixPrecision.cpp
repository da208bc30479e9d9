#include "dialects/graph/Formula.h"
#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_MIXPRECISION
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

class Narrower {
public:
  explicit Narrower(ModuleOp module)
      : symbols(module), bf16(BFloat16Type::get(module.getContext())) {}

  void narrow(func::FuncOp function) {
    for (Operation &op : function.front())
      narrow(&op);
    updateSignature(function);
  }

private:
  static void setElement(Value tensor, Type element) {
    if (holdsFloats(tensor))
      tensor.setType(typeOf(tensor).clone(element));
  }

  static void convert(OpOperand &use, Type element) {
    Value tensor = use.get();
    if (!holdsFloats(tensor) || elementOf(tensor) == element)
      return;
    OpBuilder builder(use.getOwner());
    Formula f(builder, use.getOwner()->getLoc());
    use.set(f.convert(indexed(tensor), element).value);
  }

  void narrow(Operation *op) {
    if (auto call = dyn_cast<func::CallOp>(op))
      return narrow(call);
    if (isa<LossOp, AssignOp>(op))
      return convert(op->getOpOperand(0), Float32Type::get(op->getContext()));
    if (isa<EinsumOp, ConvolutionOp, AttentionOp>(op))
      for (OpOperand &use : op->getOpOperands())
        convert(use, bf16);
    bool readsBf16 = llvm::any_of(op->getOperands(), [&](Value operand) {
      return elementOf(operand) == bf16;
    });
    if (op->getNumResults() > 0 &&
        !isa<ReduceOp, CrossEntropyOp, ScatterOp>(op) &&
        !isBuffer(op->getResult(0)) && (readsBf16 || isa<ParameterOp>(op)))
      setElement(op->getResult(0), bf16);
  }

  /// A function takes the types of its first call.
  void narrow(func::CallOp call) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (done.insert(callee).second) {
      for (auto [argument, operand] :
           llvm::zip(callee.getArguments(), call.getOperands()))
        setElement(argument, elementOf(operand));
      narrow(callee);
    }
    for (auto [argument, use] :
         llvm::zip(callee.getArguments(), call->getOpOperands()))
      convert(use, elementOf(argument));
    for (auto [result, type] :
         llvm::zip(call.getResults(), callee.getResultTypes()))
      result.setType(type);
  }

  SymbolTable symbols;
  Type bf16;
  DenseSet<Operation *> done;
};

struct MixPrecision : impl::MixPrecisionBase<MixPrecision> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    Narrower(module).narrow(getMain(module));
  }
};

} // namespace
} // namespace kerf
