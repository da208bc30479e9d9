#include "dialects/graph/Formula.h"
#include "passes/Passes.h"
#include "passes/prepare/DimensionTags.h"
#include "passes/prepare/OpChain.h"
#include "passes/prepare/Piece.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_OUTLINEBLOCKS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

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

/// A free op that a layer takes needs a function to compute it.
bool needsFunction(Operation *op) {
  return isa<FactorOp>(op) &&
         (!isFree(op) ||
          llvm::any_of(op->getUsers(), llvm::IsaPred<func::CallOp>));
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
    if (isFixed && needsFunction(&op) && !tags.findBatch(op.getResult(0)))
      once.insert(&op);
  }
  SmallVector<Value> results = Piece(once.getArrayRef(), isFree).results;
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
  Piece piece(ops, isFree);
  piece.results = results;
  func::FuncOp function = piece.createFunction("setup", symbols);
  auto call = OpBuilder(first).create<func::CallOp>(function.getLoc(), function,
                                                    piece.operands);
  UnitAttr unit = UnitAttr::get(main.getContext());
  call->setAttr(kSetupAttr, unit);
  function->setAttr(kSetupAttr, unit);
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

/// The products by which the ops between layers are measured: those of the
/// smallest layer that was folded, or one in a model without layers. A model
/// whose layers are all written as calls gets no others.
std::optional<int64_t> takeLayerSize(func::FuncOp main) {
  std::optional<int64_t> least;
  bool hasLayers = false;
  for (auto call : main.getOps<func::CallOp>()) {
    hasLayers |= call->hasAttr(kLayerAttr);
    if (auto size =
            dyn_cast_or_null<IntegerAttr>(call->removeAttr(kProductsAttr)))
      least = std::min(size.getInt(), least.value_or(size.getInt()));
  }
  return hasLayers ? least : 1;
}

struct Stretch {
  size_t begin, end;
  bool isLayer = false;
};

/// Cuts a stretch into layers of more than half of `size` products and less
/// than twice as many, each where the fewest bytes cross.
void cutIntoLayers(Stretch rest, ArrayRef<size_t> products, int64_t size,
                   ArrayRef<int64_t> crossingBytes,
                   std::vector<Stretch> &blocks) {
  while (std::ssize(products) >= 2 * size) {
    size_t cut = products[size / 2] + 1;
    for (size_t at = cut; at <= products[2 * size - 1]; ++at)
      if (crossingBytes[at] <= crossingBytes[cut])
        cut = at;
    blocks.push_back({std::exchange(rest.begin, cut), cut, true});
    products = products.drop_while([&](size_t at) { return at < cut; });
  }
  rest.isLayer = std::ssize(products) > size / 2;
  blocks.push_back(rest);
}

void outlineBlocks(func::FuncOp main, SymbolTable &symbols) {
  Origins origins(main.front());
  // What prepares a weight, such as a transpose, goes with the op that uses it.
  sinkToFirstUsers(main.front(), [&](Operation *op) {
    return isa<FactorOp>(op) && origins.isWeight(op->getResult(0));
  });
  auto ops = llvm::filter_to_vector(
      llvm::make_pointer_range(main.front()), [](Operation *op) {
        return needsFunction(op) ||
               (isa<func::CallOp>(op) && !op->hasAttr(kSetupAttr));
      });
  std::vector<int64_t> crossingBytes = findCrossingBytes(ops);
  std::optional<int64_t> layerSize = takeLayerSize(main);

  std::vector<Stretch> blocks;
  for (size_t begin = 0, end = 0; begin < ops.size(); begin = ++end) {
    std::vector<size_t> products;
    for (; end < ops.size() && !isa<func::CallOp>(ops[end]); ++end)
      if (origins.isProduct(ops[end]))
        products.push_back(end);
    if (layerSize && !products.empty())
      cutIntoLayers({begin, end}, products, *layerSize, crossingBytes, blocks);
    else if (begin < end)
      blocks.push_back({begin, end, /*isLayer=*/end - begin == ops.size()});
  }

  for (auto [begin, end, isLayer] : blocks) {
    Piece piece(ArrayRef(ops).slice(begin, end - begin), isFree);
    func::CallOp call =
        piece.replaceByCall(piece.createFunction("block", symbols));
    if (isLayer)
      call->setAttr(kLayerAttr, UnitAttr::get(main.getContext()));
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
    outlineBlocks(main, symbols);
  }
};

} // namespace
} // namespace kerf
