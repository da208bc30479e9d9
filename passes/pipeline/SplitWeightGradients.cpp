#include "dialects/graph/ExpertOps.h"
#include "passes/Passes.h"
#include "passes/partition/Captures.h"
#include "passes/schedule/Schedule.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_SPLITWEIGHTGRADIENTS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// The ops of a backward function that can wait, in order.
llvm::SetVector<Operation *> findWeightOps(Block &body) {
  DenseSet<Operation *> awaited{body.getTerminator()};
  for (Operation &op : llvm::reverse(body))
    if (llvm::any_of(op.getUsers(),
                     [&](Operation *user) { return awaited.contains(user); }))
      awaited.insert(&op);

  llvm::SetVector<Operation *> ops;
  for (Operation &op : body) {
    // Putting off anything cheaper would keep large tensors to save no time.
    bool isHeavy =
        isa<EinsumOp, GroupedEinsumOp, dist::SummaOp, ScatterOp>(op) &&
        !op.hasAttr(dist::kRecomputeAttr);
    if ((isHeavy && !awaited.contains(&op)) || isa<dist::AccumulateOp>(op) ||
        llvm::any_of(op.getOperands(), [&](Value operand) {
          return ops.contains(operand.getDefiningOp());
        }))
      ops.insert(&op);
  }
  return ops;
}

/// Splits `backward`, and each of its `calls`, in two.
void split(func::FuncOp backward, ArrayRef<func::CallOp> calls,
           SymbolTable &symbols) {
  llvm::SetVector<Operation *> ops = findWeightOps(backward.front());
  if (ops.empty())
    return;
  StringRef block = backward.getName();
  block.consume_back("_backward");
  func::FuncOp weights =
      createLaterFunction(symbols, backward, block + "_weights");
  OpBuilder builder = OpBuilder::atBlockEnd(weights.addEntryBlock());
  Operation *end = builder.create<func::ReturnOp>(weights.getLoc());
  Captures captures(backward, weights);
  for (Operation *op : ops) {
    op->moveBefore(end);
    builder.setInsertionPoint(op);
    for (OpOperand &use : op->getOpOperands())
      use.set(captures.get(builder, use.get()));
  }
  SmallVector<Capture> sources = std::move(captures).finish();

  BitVector unused;
  for (Value argument : backward.getArguments())
    unused.push_back(argument.use_empty());
  backward.front().eraseArguments(unused);
  updateSignature(backward);
  bool isLeft = backward.getNumResults() > 0;

  for (func::CallOp call : calls) {
    builder.setInsertionPoint(call);
    auto createCall = [&](func::FuncOp callee, ValueRange operands) {
      auto made = builder.create<func::CallOp>(call.getLoc(), callee, operands);
      made->setDiscardableAttrs(call->getDiscardableAttrDictionary());
      return made;
    };
    ValueRange results;
    if (isLeft) {
      func::CallOp first = createCall(backward, call.getOperands());
      first->eraseOperands(unused);
      results = first.getResults();
    }
    SmallVector<Value> operands;
    for (auto [from, index] : sources)
      operands.push_back(from == Capture::From::Result
                             ? results[index]
                             : call.getOperand(index));
    createCall(weights, operands)
        ->setAttr(dist::kWeightsAttr, builder.getUnitAttr());
    call.replaceAllUsesWith(results.take_front(call.getNumResults()));
    call.erase();
  }
  if (!isLeft)
    symbols.erase(backward);
}

struct SplitWeightGradients
    : impl::SplitWeightGradientsBase<SplitWeightGradients> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto name = module->getAttrOfType<StringAttr>(dist::kScheduleAttr);
    if (!name || parseScheduleKind(name.getValue()) != ScheduleKind::ZeroBubble)
      return;
    SymbolTable symbols(module);
    llvm::MapVector<func::FuncOp, SmallVector<func::CallOp>> calls;
    for (auto call : getMain(module).getOps<func::CallOp>())
      if (call->hasAttr(dist::kBackwardAttr) &&
          !call->hasAttr(dist::kWeightsAttr))
        calls[symbols.lookup<func::FuncOp>(call.getCallee())].push_back(call);
    for (const auto &[backward, itsCalls] : calls)
      split(backward, itsCalls, symbols);
  }
};

} // namespace
} // namespace kerf
