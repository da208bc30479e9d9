#include "passes/Passes.h"
#include "passes/prepare/Repeats.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_INLINEHELPERS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// Whether a value is a parameter, pinned or not.
bool isParameter(Value value) {
  while (auto pin = value.getDefiningOp<PinOp>())
    value = pin.getInput();
  return value.getDefiningOp<ParameterOp>();
}

bool isLayer(func::CallOp call) {
  return llvm::any_of(call.getOperands(), isParameter);
}

/// Returns the calls that take its place.
SmallVector<func::CallOp> inlineCall(func::CallOp call, SymbolTable &symbols) {
  Block &body = symbols.lookup<func::FuncOp>(call.getCallee()).front();
  IRMapping mapping;
  mapping.map(body.getArguments(), call.getOperands());
  OpBuilder builder(call);
  SmallVector<func::CallOp> calls;
  for (Operation &op : body.without_terminator())
    if (auto inner = dyn_cast<func::CallOp>(builder.clone(op, mapping)))
      calls.push_back(inner);
  for (auto [result, returned] :
       llvm::zip(call.getResults(), body.getTerminator()->getOperands()))
    result.replaceAllUsesWith(mapping.lookup(returned));
  call.erase();
  return calls;
}

void inlineHelpers(func::FuncOp function, SymbolTable &symbols) {
  auto calls = llvm::to_vector(function.getOps<func::CallOp>());
  while (!calls.empty()) {
    func::CallOp call = calls.pop_back_val();
    if (isLayer(call))
      call->setAttr(kLayerAttr, UnitAttr::get(call.getContext()));
    else
      llvm::append_range(calls, inlineCall(call, symbols));
  }
  eraseUnusedOps(function.front());
}

/// Whether a call's function has layers of its own: calls with its parameters
/// that follow one another, or blocks that repeat.
bool wrapsLayers(func::CallOp call, function_ref<bool(Value)> isParameter,
                 SymbolTable &symbols) {
  Block &body = symbols.lookup<func::FuncOp>(call.getCallee()).front();
  BitVector parameters;
  for (Value operand : call.getOperands())
    parameters.push_back(isParameter(operand));
  auto isPassedOn = [&](Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    return argument && parameters[argument.getArgNumber()];
  };
  DenseSet<Operation *> afterLayer;
  for (Operation &op : body) {
    bool follows = llvm::any_of(op.getOperands(), [&](Value operand) {
      return afterLayer.contains(operand.getDefiningOp());
    });
    auto inner = dyn_cast<func::CallOp>(op);
    bool isLayer = inner && llvm::any_of(op.getOperands(), isPassedOn);
    if (isLayer && (follows || wrapsLayers(inner, isPassedOn, symbols)))
      return true;
    if (isLayer || follows)
      afterLayer.insert(&op);
  }
  Origins origins(body, parameters);
  return !findRepeats(OpChain(body, origins), origins).empty();
}

/// Opens one level of wrappers, and says whether there was one. A function is
/// no wrapper if it is called again, or is about the size of one that is.
bool inlineWrappers(func::FuncOp main, SymbolTable &symbols) {
  auto calls = llvm::to_vector(main.getOps<func::CallOp>());
  auto sizeOf = [](func::CallOp call) {
    return llvm::count_if(call.getOperands(), isParameter);
  };
  DenseSet<Attribute> callees;
  int64_t largestRepeated = 0;
  for (func::CallOp call : calls)
    if (!callees.insert(call.getCalleeAttr()).second)
      largestRepeated = std::max(largestRepeated, sizeOf(call));
  llvm::erase_if(calls, [&](func::CallOp call) {
    return sizeOf(call) <= 2 * largestRepeated ||
           !wrapsLayers(call, isParameter, symbols);
  });
  for (func::CallOp call : calls)
    inlineCall(call, symbols);
  return !calls.empty();
}

/// Only a parameter that is passed as it is counts as a layer's weight, so its
/// pins move into a copy of the layer. Calls that are pinned alike share one.
void sinkPins(func::FuncOp main, SymbolTable &symbols) {
  DenseMap<std::tuple<Attribute, unsigned, Attribute>, func::FuncOp> copies;
  for (auto call : main.getOps<func::CallOp>())
    for (OpOperand &use : call->getOpOperands())
      while (isParameter(use.get()) && use.get().getDefiningOp<PinOp>()) {
        Operation *pin = use.get().getDefiningOp();
        func::FuncOp &copy =
            copies[{call.getCalleeAttr(), use.getOperandNumber(),
                    pin->getAttrDictionary()}];
        if (!copy) {
          copy = symbols.lookup<func::FuncOp>(call.getCallee()).clone();
          symbols.insert(copy, Block::iterator(main));
          Value argument = copy.getArgument(use.getOperandNumber());
          Operation *inner = OpBuilder::atBlockBegin(&copy.front()).clone(*pin);
          argument.replaceAllUsesWith(inner->getResult(0));
          inner->setOperand(0, argument);
          eraseUnusedOps(copy.front());
        }
        call.setCallee(copy.getName());
        use.set(pin->getOperand(0));
      }
}

/// An argument that nothing uses would still be held, gathered and sent.
void eraseUnusedArguments(func::FuncOp main, SymbolTable &symbols) {
  DenseMap<Operation *, BitVector> unused;
  for (auto call : main.getOps<func::CallOp>()) {
    auto layer = symbols.lookup<func::FuncOp>(call.getCallee());
    auto [entry, isNew] = unused.try_emplace(layer);
    if (isNew) {
      for (Value argument : layer.getArguments())
        entry->second.push_back(argument.use_empty());
      (void)layer.eraseArguments(entry->second);
    }
    call->eraseOperands(entry->second);
  }
}

struct InlineHelpers : impl::InlineHelpersBase<InlineHelpers> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    func::FuncOp main = getMain(module);
    do
      inlineHelpers(main, symbols);
    while (inlineWrappers(main, symbols));
    for (auto function : module.getOps<func::FuncOp>())
      inlineHelpers(function, symbols);
    sinkPins(main, symbols);
    eraseUnusedArguments(main, symbols);
    eraseUnusedOps(main.front());

    DenseSet<Operation *> used = {main};
    for (auto call : main.getOps<func::CallOp>())
      used.insert(symbols.lookup(call.getCallee()));
    for (auto function :
         llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
      if (!used.contains(function))
        function.erase();
  }
};

} // namespace
} // namespace kerf
