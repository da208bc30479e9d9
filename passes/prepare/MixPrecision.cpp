#include "dialects/graph/ExpertOps.h"
#include "dialects/graph/Formula.h"
#include "passes/Passes.h"
#include "passes/prepare/OpChain.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_MIXPRECISION
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

class Narrower {
public:
  explicit Narrower(ModuleOp module)
      : symbols(module), bf16(BFloat16Type::get(module.getContext())),
        origins(getMain(module).front()) {
    for (auto call : getMain(module).getOps<func::CallOp>())
      lastCalls[call.getCalleeAttr()] = call;
  }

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
    if (isa<EinsumOp, ConvolutionOp, ExpertLinearOp, AttentionOp>(op))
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

  /// A function takes the types of its first call. But where that passes an
  /// input and later ones an activation, only the input is converted.
  void narrow(func::CallOp call) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (func::CallOp last =
            std::exchange(lastCalls[call.getCalleeAttr()], {})) {
      for (auto [argument, first, later] : llvm::zip(
               callee.getArguments(), call.getOperands(), last.getOperands()))
        setElement(argument,
                   !origins.hasParameter(first) && origins.hasParameter(later)
                       ? bf16
                       : elementOf(first));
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
  Origins origins;
  /// Of each function that has yet to be narrowed.
  DenseMap<Attribute, func::CallOp> lastCalls;
};

struct MixPrecision : impl::MixPrecisionBase<MixPrecision> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    Narrower(module).narrow(getMain(module));
  }
};

} // namespace
} // namespace kerf
