#include "dialects/graph/Formula.h"
#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// What has flowed back to each value so far.
using Gradients = DenseMap<Value, SmallVector<Value>>;

Value createSplat(OpBuilder &builder, Value like, double number) {
  RankedTensorType type = typeOf(like);
  return builder.create<ConstantOp>(
      like.getLoc(),
      DenseElementsAttr::get(type, Attribute(builder.getFloatAttr(
                                       type.getElementType(), number))));
}

/// Builds the pullback of one block.
class BlockDifferentiator {
public:
  explicit BlockDifferentiator(func::FuncOp function)
      : function(function), builder(function.front().getTerminator()),
        active(findActiveValues(function)) {}

  LogicalResult run() {
    Operation *terminator = function.front().getTerminator();
    auto forward = llvm::to_vector(
        llvm::make_pointer_range(function.front().without_terminator()));
    auto pullback = builder.create<PullbackOp>(function.getLoc(),
                                               builder.getType<PullbackType>());
    Block *body = builder.createBlock(&pullback.getRegion());
    for (Value returned : terminator->getOperands())
      if (active.contains(returned))
        gradients[returned].push_back(
            body->addArgument(returned.getType(), returned.getLoc()));

    for (Operation *op : llvm::reverse(forward)) {
      IdListener listener(op);
      builder.setListener(&listener);
      LogicalResult status = visit(op);
      builder.setListener(nullptr);
      if (failed(status))
        return failure();
    }

    SmallVector<Value> yielded;
    for (Value argument : function.getArguments())
      if (active.contains(argument) &&
          !isArgumentWith(argument, kParameterAttr))
        yielded.push_back(gradients[argument].front());
    builder.create<YieldOp>(function.getLoc(), yielded);
    for (Operation *op : replaced)
      op->erase();
    eraseUnusedOps(*body);

    terminator->insertOperands(terminator->getNumOperands(),
                               pullback.getResult());
    return function.insertResult(function.getNumResults(), pullback.getType(),
                                 nullptr);
  }

private:
  LogicalResult visit(Operation *op) {
    if (auto share = dyn_cast<ShareOp>(op)) {
      if (active.contains(share))
        visit(share);
      return success();
    }
    if (llvm::any_of(op->getResults().drop_front(),
                     [&](Value result) { return gradients.contains(result); }))
      return op->emitOpError("has a gradient for its first result only");
    SmallVector<Value> cotangents = gradients.lookup(op->getResult(0));
    if (cotangents.empty())
      return success();
    if (!isa<DifferentiableOp>(op))
      return op->emitOpError(
          "has no derivative, but the loss depends on a parameter through it");
    assert(cotangents.size() == 1 &&
           "--graph-share-values leaves one use of each value");

    SmallVector<Type> wanted;
    for (Value operand : op->getOperands())
      wanted.push_back(gradientElementOf(operand));
    Derivative d(builder, cast<FactorOp>(op), cotangents.front(), wanted);
    cast<DifferentiableOp>(op).differentiate(d);
    if (d.getForwardOp() != op)
      replaced.push_back(op);
    for (auto [i, gradient] : llvm::enumerate(d.getGradients())) {
      if (gradient)
        gradients[op->getOperand(i)].push_back(gradient);
      else if (wanted[i])
        return op->emitOpError()
               << "gives operand " << i
               << " no gradient, but that depends on a parameter";
    }
    return success();
  }

  void visit(ShareOp share) {
    Value input = share.getInput();
    SmallVector<Value> parts = gradients.lookup(share);
    if (isArgumentWith(input, kParameterAttr)) {
      // At once, so that no weight's gradient waits in a buffer of its own.
      OpBuilder::InsertionGuard guard(builder);
      for (Value part : parts) {
        builder.setInsertionPointAfterValue(part);
        builder.create<AccumulateOp>(share.getLoc(), part, input);
      }
      return;
    }
    if (parts.empty() && isa<BlockArgument>(input))
      parts.push_back(createSplat(builder, input, 0));
    if (!parts.empty())
      gradients[input].push_back(
          builder.create<MergeOp>(share.getLoc(), input.getType(), parts));
  }

  /// A parameter's gradient is never rounded to bf16.
  Type gradientElementOf(Value operand) {
    if (!active.contains(operand))
      return {};
    auto share = operand.getDefiningOp<ShareOp>();
    bool isParameter =
        share && isArgumentWith(share.getInput(), kParameterAttr);
    return isParameter ? builder.getF32Type() : elementOf(operand);
  }

  func::FuncOp function;
  OpBuilder builder;
  DenseSet<Value> active;
  Gradients gradients;
  SmallVector<Operation *> replaced;
};

bool isActiveResult(func::FuncOp function, unsigned result) {
  return bool(function.getResultAttr(result, kActiveAttr));
}

bool hasActiveResult(func::FuncOp function) {
  return llvm::any_of(
      llvm::seq(function.getNumResults()),
      [&](unsigned result) { return isActiveResult(function, result); });
}

/// Replaces a call by one that also returns its callee's pullback.
func::CallOp returnPullback(func::CallOp call, func::FuncOp callee) {
  auto wider = OpBuilder(call).create<func::CallOp>(call.getLoc(), callee,
                                                    call.getOperands());
  wider->setDiscardableAttrs(call->getDiscardableAttrDictionary());
  call.replaceAllUsesWith(wider.getResults().drop_back());
  call.erase();
  return wider;
}

void pullInReverse(ArrayRef<func::CallOp> calls, LossOp loss,
                   SymbolTable &symbols) {
  OpBuilder builder(loss->getBlock()->getTerminator());
  Gradients gradients;
  gradients[loss.getValue()] = {createSplat(builder, loss.getValue(), 1)};
  for (func::CallOp call : llvm::reverse(calls)) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    SmallVector<Value> cotangents;
    for (OpResult result : call.getResults()) {
      if (!isActiveResult(callee, result.getResultNumber()))
        continue;
      SmallVector<Value> parts = gradients.lookup(result);
      if (parts.empty())
        parts = {createSplat(builder, result, 0)};
      cotangents.push_back(parts.size() == 1
                               ? parts.front()
                               : builder.create<MergeOp>(
                                     call.getLoc(), result.getType(), parts));
    }
    SmallVector<Value> operands;
    for (auto [operand, argument] :
         llvm::zip(call.getOperands(), callee.getArguments()))
      if (isArgumentWith(argument, kActiveAttr) &&
          !isArgumentWith(argument, kParameterAttr))
        operands.push_back(operand);
    auto pull =
        builder.create<PullOp>(call.getLoc(), ValueRange(operands).getTypes(),
                               call.getResults().back(), cotangents);
    for (auto [operand, gradient] : llvm::zip(operands, pull.getResults()))
      gradients[operand].push_back(gradient);
  }
}

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  static LogicalResult run(ModuleOp module) {
    SymbolTable symbols(module);
    func::FuncOp main = getMain(module);
    auto losses = main.getOps<LossOp>();
    if (losses.empty())
      return main.emitError("training needs a graph.loss");
    LossOp loss = *losses.begin();
    auto last = loss.getValue().getDefiningOp<func::CallOp>();
    if (!last ||
        !isActiveResult(symbols.lookup<func::FuncOp>(last.getCallee()),
                        cast<OpResult>(loss.getValue()).getResultNumber()))
      return loss.emitError("the loss depends on no parameter that is trained");

    for (auto function : module.getOps<func::FuncOp>())
      if (hasActiveResult(function) &&
          failed(BlockDifferentiator(function).run()))
        return failure();
    SmallVector<func::CallOp> calls;
    for (auto call : llvm::make_early_inc_range(main.getOps<func::CallOp>()))
      if (auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
          hasActiveResult(callee))
        calls.push_back(returnPullback(call, callee));
    pullInReverse(calls, loss, symbols);
    return success();
  }
};

} // namespace
} // namespace kerf
