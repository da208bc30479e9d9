#include "dialects/graph/Formula.h"
#include "passes/Passes.h"
#include "passes/prepare/DimensionTags.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_OUTLINEBLOCKS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// Each user in a function gets its own copy, to be cut as it needs.
bool isFree(Operation *op) {
  auto constant = dyn_cast_or_null<ConstantOp>(op);
  return isa_and_nonnull<IotaOp>(op) ||
         (constant && constant.getValue().isSplat());
}

/// Copies `ops` into a new function, and returns a call of it, before `where`,
/// that gives `results`.
func::CallOp outline(ArrayRef<Operation *> ops, ArrayRef<Value> results,
                     StringRef name, Operation *where, SymbolTable &symbols) {
  Location location = ops.front()->getLoc();
  auto function = func::FuncOp::create(
      location, name, FunctionType::get(where->getContext(), {}, {}));
  function.setPrivate();
  symbols.insert(function, Block::iterator(where->getParentOp()));
  Block *body = function.addEntryBlock();
  OpBuilder builder = OpBuilder::atBlockEnd(body);

  IRMapping mapping;
  SmallVector<Value> operands;
  for (Operation *op : ops) {
    for (Value operand : op->getOperands()) {
      if (mapping.contains(operand))
        continue;
      if (isFree(operand.getDefiningOp())) {
        builder.clone(*operand.getDefiningOp(), mapping);
      } else {
        mapping.map(operand,
                    body->addArgument(operand.getType(), operand.getLoc()));
        operands.push_back(operand);
      }
    }
    builder.clone(*op, mapping);
  }
  builder.create<func::ReturnOp>(location,
                                 llvm::map_to_vector(results, [&](Value value) {
                                   return mapping.lookup(value);
                                 }));
  updateSignature(function);
  return OpBuilder(where).create<func::CallOp>(location, function, operands);
}

/// The results of `ops` that some other op uses.
SmallVector<Value> findEscaping(const llvm::SetVector<Operation *> &ops) {
  SmallVector<Value> escaping;
  for (Operation *op : ops)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUsers(),
                       [&](Operation *user) { return !ops.contains(user); }))
        escaping.push_back(result);
  return escaping;
}

/// Moves inputs and parameters to the top, and returns the first op after them.
Operation *hoistDeclarations(func::FuncOp main) {
  Operation *first = nullptr;
  for (Operation &op : llvm::make_early_inc_range(main.front()))
    if (!isa<InputOp, ParameterOp>(op))
      first = first ? first : &op;
    else if (first)
      op.moveBefore(first);
  return first;
}

void outlineSetup(func::FuncOp main, SymbolTable &symbols) {
  Operation *first = hoistDeclarations(main);
  DimensionTags tags(cast<ModuleOp>(symbols.getOp()));
  // Ops that no parameter reaches, and of those the ones without a batch
  // dimension.
  llvm::SetVector<Operation *> fixed, once;
  for (Operation &op : main.front()) {
    bool isFixed = isa<FactorOp>(op) && !isa<PinOp>(op) &&
                   llvm::all_of(op.getOperands(), [&](Value operand) {
                     return operand.getDefiningOp<InputOp>() ||
                            fixed.contains(operand.getDefiningOp());
                   });
    if (isFixed)
      fixed.insert(&op);
    if (isFixed && !isFree(&op) && !tags.findBatch(op.getResult(0)))
      once.insert(&op);
  }
  SmallVector<Value> results = findEscaping(once);
  if (results.empty())
    return;

  // What they are made from comes along, on the whole batch.
  for (Operation *op : llvm::reverse(fixed))
    if (once.contains(op))
      for (Value operand : op->getOperands())
        if (fixed.contains(operand.getDefiningOp()))
          once.insert(operand.getDefiningOp());
  auto ops = llvm::filter_to_vector(
      fixed, [&](Operation *op) { return once.contains(op); });
  func::CallOp call = outline(ops, results, "setup", first, symbols);
  UnitAttr unit = UnitAttr::get(main.getContext());
  call->setAttr(kSetupAttr, unit);
  symbols.lookup(call.getCallee())->setAttr(kSetupAttr, unit);
  for (auto [before, after] : llvm::zip(results, call.getResults()))
    before.replaceAllUsesWith(after);
  eraseUnusedOps(main.front());
}

/// Moves the loss and outputs to the end. Each gets a value of its own that a
/// block computes, because that value's sharding is decided for it.
void isolateResults(func::FuncOp main) {
  SmallVector<Operation *> sinks;
  for (Operation &op : main.front())
    if (isa<LossOp, OutputOp>(op))
      sinks.push_back(&op);
  llvm::append_range(sinks, main.getOps<AssignOp>());
  for (Operation *sink : sinks)
    sink->moveBefore(main.front().getTerminator());
  OpBuilder builder(sinks.front());
  for (Operation *sink : sinks) {
    Value value = sink->getOperand(0);
    Operation *producer = value.getDefiningOp();
    // A buffer's value stays in the stage of the layer that computes it.
    bool isComputed =
        isa<FactorOp>(producer)
            ? !isFree(producer)
            : isa<AssignOp>(sink) && producer->hasAttr(kLayerAttr);
    if (value.hasOneUse() && isComputed)
      continue;
    sink->setOperand(0, Formula(builder, sink->getLoc())
                            .convert(indexed(value), elementOf(value))
                            .value);
  }
}

bool preparesWeight(Operation *op) {
  return isa<FactorOp>(op) && isWeight(op->getResult(0));
}

/// Moves each op that prepares a weight down to its first user, but not past
/// the loss or an output, which end the last block.
void sinkWeights(func::FuncOp main) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(main.front()))) {
    if (!preparesWeight(&op) || op.use_empty())
      continue;
    Operation *first =
        *llvm::min_element(op.getUsers(), [](Operation *a, Operation *b) {
          return a->isBeforeInBlock(b);
        });
    if (!isa<LossOp, OutputOp, AssignOp>(first))
      op.moveBefore(first);
  }
}

void outlineBlocks(func::FuncOp main, SymbolTable &symbols) {
  bool hasLayers = llvm::any_of(
      main.front(), [](Operation &op) { return op.hasAttr(kLayerAttr); });
  llvm::SetVector<Operation *> block;
  bool hasGemm = false;
  auto close = [&](Operation *where) {
    if (block.empty())
      return;
    SmallVector<Value> results = findEscaping(block);
    func::CallOp call =
        outline(block.getArrayRef(), results, "block", where, symbols);
    if (!hasLayers)
      call->setAttr(kLayerAttr, UnitAttr::get(main.getContext()));
    for (auto [before, after] : llvm::zip(results, call.getResults()))
      before.replaceAllUsesWith(after);
    while (!block.empty())
      block.pop_back_val()->erase();
    hasGemm = false;
  };
  // What prepares a weight, such as a transpose, goes with the op that uses it.
  SmallVector<Operation *> preparing;
  for (Operation &op : llvm::make_early_inc_range(main.front())) {
    if (preparesWeight(&op)) {
      preparing.push_back(&op);
      continue;
    }
    bool isGemm = isa<EinsumOp>(op) && llvm::any_of(op.getOperands(), isWeight);
    if (isGemm && hasGemm && !hasLayers)
      close(preparing.empty() ? &op : preparing.front());
    hasGemm |= isGemm;
    block.insert_range(std::exchange(preparing, {}));
    if (isa<func::CallOp, LossOp, OutputOp>(op))
      close(&op);
    // A free op that a layer takes needs a block to compute it.
    if (isa<FactorOp>(op) &&
        (!isFree(&op) ||
         llvm::any_of(op.getUsers(), llvm::IsaPred<func::CallOp>)))
      block.insert(&op);
  }
  eraseUnusedOps(main.front());
}

struct OutlineBlocks : impl::OutlineBlocksBase<OutlineBlocks> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);

    func::FuncOp main = getMain(module);
    outlineSetup(main, symbols);
    isolateResults(main);
    sinkWeights(main);
    outlineBlocks(main, symbols);
  }
};

} // namespace
} // namespace kerf
