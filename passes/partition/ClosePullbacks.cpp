#include "passes/Passes.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_CLOSEPULLBACKS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// Where a backward function's call finds one argument after the cotangents.
struct Capture {
  enum class From : uint8_t { Operand, Result, GradientOfOperand };
  From from;
  unsigned index;
};

struct Closure {
  func::FuncOp backward;
  SmallVector<Capture> captures;
};

class ClosureBuilder {
public:
  ClosureBuilder(func::FuncOp forward, PullbackOp pullback,
                 SymbolTable &symbols)
      : forward(forward), terminator(forward.front().getTerminator()),
        builder(forward.getContext()) {
    closure.backward = func::FuncOp::create(
        forward.getLoc(), (forward.getName() + "_backward").str(),
        builder.getFunctionType({}, {}));
    closure.backward.setPrivate();
    symbols.insert(closure.backward, ++Block::iterator(forward));
    closure.backward.getBody().takeBody(pullback.getRegion());
    body = &closure.backward.front();
    terminator->eraseOperand(terminator->getNumOperands() - 1);
    pullback.erase();
  }

  Closure build() && {
    for (Operation &op : llvm::make_early_inc_range(*body)) {
      builder.setInsertionPoint(&op);
      if (auto accumulate = dyn_cast<AccumulateOp>(op)) {
        builder.create<dist::AccumulateOp>(
            op.getLoc(), capture(accumulate.getGradient()),
            gradientOf(accumulate.getParameter()));
        op.erase();
        continue;
      }
      for (OpOperand &use : op.getOpOperands())
        use.set(capture(use.get()));
    }
    Operation *yield = body->getTerminator();
    builder.create<func::ReturnOp>(yield->getLoc(), yield->getOperands());
    yield->erase();
    updateSignature(closure.backward);
    forward.removeResAttrsAttr();
    updateSignature(forward);
    eraseUnusedOps(forward.front());
    return std::move(closure);
  }

private:
  Value addArgument(Type type, Capture::From from, unsigned index) {
    closure.captures.push_back({from, index});
    return body->addArgument(type, forward.getLoc());
  }

  Value gradientOf(Value parameter) {
    Value &buffer = gradients[parameter];
    if (!buffer)
      buffer = addArgument(
          dist::bufferTypeOf(typeOf(parameter).clone(builder.getF32Type())),
          Capture::From::GradientOfOperand,
          cast<BlockArgument>(parameter).getArgNumber());
    return buffer;
  }

  Value capture(Value value) {
    if (value.getParentBlock() == body)
      return value;
    if (Value known = captured.lookupOrNull(value))
      return known;

    Operation *op = value.getDefiningOp();
    if (isRecomputable(value) ||
        isa_and_nonnull<ConstantOp, ReshapeOp, dist::IndexOp>(op)) {
      for (Value operand : op->getOperands())
        capture(operand);
      return builder.clone(*op, captured)->getResult(0);
    }
    if (!op) {
      captured.map(value,
                   addArgument(value.getType(), Capture::From::Operand,
                               cast<BlockArgument>(value).getArgNumber()));
    } else {
      OperandRange results = terminator->getOperands();
      unsigned index = llvm::find(results, value) - results.begin();
      if (index == results.size())
        terminator->insertOperands(index, value);
      captured.map(value,
                   addArgument(value.getType(), Capture::From::Result, index));
    }
    return captured.lookup(value);
  }

  func::FuncOp forward;
  Operation *terminator;
  OpBuilder builder;
  Block *body;
  Closure closure;
  IRMapping captured;
  DenseMap<Value, Value> gradients;
};

/// Replaces a pull and the call that it belongs to by two plain calls.
void replacePull(PullOp pull, func::FuncOp callee, const Closure &closure) {
  func::CallOp call = pull.getCall();
  OpBuilder builder(call);
  auto forward =
      builder.create<func::CallOp>(call.getLoc(), callee, call.getOperands());
  forward->setDiscardableAttrs(call->getDiscardableAttrDictionary());

  builder.setInsertionPoint(pull);
  SmallVector<Value> operands = pull.getCotangents();
  for (auto [from, index] : closure.captures) {
    Value value = from == Capture::From::Result ? forward.getResult(index)
                                                : call.getOperand(index);
    if (from == Capture::From::GradientOfOperand)
      value = builder.create<dist::GradientOp>(
          pull.getLoc(),
          func::FuncOp(closure.backward).getArgumentTypes()[operands.size()],
          value);
    operands.push_back(value);
  }
  auto backward =
      builder.create<func::CallOp>(pull.getLoc(), closure.backward, operands);
  backward->setAttr(dist::kBackwardAttr, builder.getUnitAttr());
  if (Attribute stage = call->getAttr(dist::kStageAttr))
    backward->setAttr(dist::kStageAttr, stage);

  pull.replaceAllUsesWith(backward.getResults());
  pull.erase();
  for (auto [before, after] :
       llvm::zip(call.getResults().drop_back(), forward.getResults()))
    before.replaceAllUsesWith(after);
  call.erase();
}

struct ClosePullbacks : impl::ClosePullbacksBase<ClosePullbacks> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseMap<Operation *, Closure> closures;
    for (PullOp pull :
         llvm::to_vector(getMain(getOperation()).getOps<PullOp>())) {
      auto callee = symbols.lookup<func::FuncOp>(pull.getCall().getCallee());
      if (!closures.contains(callee))
        closures[callee] =
            ClosureBuilder(callee, *callee.getOps<PullbackOp>().begin(),
                           symbols)
                .build();
      replacePull(pull, callee, closures[callee]);
    }
  }
};

} // namespace
} // namespace kerf
