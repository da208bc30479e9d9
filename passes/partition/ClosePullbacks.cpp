#include "dialects/graph/ExpertOps.h"
#include "passes/Passes.h"
#include "passes/partition/Captures.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_CLOSEPULLBACKS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// A value of `dist.recompute`, and the ops that the backward pass then runs
/// again.
struct Recomputation {
  StringLiteral name;
  bool (*isReplayed)(Operation *);
};

constexpr std::array<Recomputation, 3> kRecomputations{{
    {"none", [](Operation *) { return false; }},
    {"selective",
     [](Operation *op) {
       return !isa<EinsumOp, GroupedEinsumOp, dist::SummaOp, AttentionOp,
                   ReduceOp, EmbeddingOp, dist::AllReduceOp,
                   dist::ReduceScatterOp, dist::AllToAllOp, dist::PermuteOp>(
           op);
     }},
    {"full", [](Operation *) { return true; }},
}};

/// Whether a block runs whole in its backward pass, and returns its loss there.
bool takesChunks(func::FuncOp block) {
  return llvm::any_of(block.front(), [](Operation &op) {
    return op.hasAttr(dist::kChunkRowsAttr);
  });
}

const Recomputation *recomputationOf(func::CallOp call, func::FuncOp callee) {
  if (takesChunks(callee))
    return &kRecomputations.back();
  auto name = call->getAttrOfType<StringAttr>(dist::kRecomputeAttr);
  for (const Recomputation &recomputation : kRecomputations)
    if (!name || recomputation.name == name.getValue())
      return &recomputation;
  call.emitOpError() << "has " << dist::kRecomputeAttr << " = " << name
                     << "; use none, selective or full";
  return nullptr;
}

struct Closure {
  func::FuncOp forward, backward;
  /// The arguments of `backward` that follow the cotangents.
  SmallVector<Capture> captures;
};

void closePullback(Closure &closure, const Recomputation &recomputation,
                   SymbolTable &symbols) {
  func::FuncOp forward = closure.forward;
  closure.backward =
      createLaterFunction(symbols, forward, forward.getName() + "_backward");
  PullbackOp pullback = *forward.getOps<PullbackOp>().begin();
  closure.backward.getBody().takeBody(pullback.getRegion());
  Operation *terminator = forward.front().getTerminator();
  terminator->eraseOperand(terminator->getNumOperands() - 1);
  pullback.erase();

  OpBuilder builder(forward.getContext());
  Captures captures(forward, closure.backward, recomputation.isReplayed,
                    builder.getStringAttr(recomputation.name));
  if (takesChunks(forward)) {
    Block &body = closure.backward.front();
    builder.setInsertionPointToStart(&body);
    Operation *yield = body.getTerminator();
    yield->insertOperands(yield->getNumOperands(),
                          captures.get(builder, terminator->getOperand(0)));
  }
  DenseMap<Value, Value> gradients;
  for (Operation &op : llvm::make_early_inc_range(closure.backward.front())) {
    builder.setInsertionPoint(&op);
    if (auto accumulate = dyn_cast<AccumulateOp>(op)) {
      Value gradient = captures.get(builder, accumulate.getGradient());
      Value parameter = accumulate.getParameter();
      Value &buffer = gradients[parameter];
      if (!buffer)
        buffer = captures.addArgument(
            dist::bufferTypeOf(typeOf(parameter).clone(builder.getF32Type())),
            {Capture::From::GradientOfOperand,
             cast<BlockArgument>(parameter).getArgNumber()});
      builder.create<dist::AccumulateOp>(op.getLoc(), gradient, buffer);
      op.erase();
      continue;
    }
    for (OpOperand &use : op.getOpOperands())
      use.set(captures.get(builder, use.get()));
  }
  Operation *yield = closure.backward.front().getTerminator();
  builder.create<func::ReturnOp>(yield->getLoc(), yield->getOperands());
  yield->erase();
  closure.captures = std::move(captures).finish();
}

/// Training takes the loss from a backward call, by copies of the ops that take
/// it from the forward call. Those are left for evaluation.
void takeLossFrom(Value late, Value early, OpBuilder &builder) {
  IRMapping mapping;
  mapping.map(early, late);
  early.getDefiningOp()->setAttr(dist::kEvaluationAttr, builder.getUnitAttr());
  for (Operation &op : *early.getParentBlock())
    if (llvm::any_of(op.getOperands(), [&](Value operand) {
          return mapping.contains(operand);
        })) {
      builder.clone(op, mapping);
      op.setAttr(dist::kEvaluationAttr, builder.getUnitAttr());
    }
}

/// Replaces a pull and the call that it belongs to by two plain calls.
void replacePull(PullOp pull, const Closure &closure) {
  func::CallOp call = pull.getCall();
  OpBuilder builder(call);
  auto forward = builder.create<func::CallOp>(call.getLoc(), closure.forward,
                                              call.getOperands());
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

  pull.replaceAllUsesWith(
      backward.getResults().take_front(pull.getNumResults()));
  pull.erase();
  for (auto [before, after] :
       llvm::zip(call.getResults().drop_back(), forward.getResults()))
    before.replaceAllUsesWith(after);
  call.erase();
  if (takesChunks(closure.forward)) {
    builder.setInsertionPointAfter(backward);
    takeLossFrom(backward.getResults().back(), forward.getResult(0), builder);
  }
}

struct ClosePullbacks : impl::ClosePullbacksBase<ClosePullbacks> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    using Variant = std::pair<Operation *, const Recomputation *>;
    llvm::MapVector<Variant, Closure> closures;
    SmallVector<std::pair<PullOp, Variant>> pulls;
    DenseSet<Operation *> taken;
    for (PullOp pull : getMain(getOperation()).getOps<PullOp>()) {
      auto callee = symbols.lookup<func::FuncOp>(pull.getCall().getCallee());
      const Recomputation *recomputation =
          recomputationOf(pull.getCall(), callee);
      if (!recomputation)
        return signalPassFailure();
      pulls.emplace_back(pull, Variant(callee, recomputation));
      func::FuncOp &forward = closures[pulls.back().second].forward;
      if (forward)
        continue;
      forward = callee;
      // Calls that recompute differently save different things.
      if (!taken.insert(callee).second) {
        forward = callee.clone();
        forward.setName((callee.getName() + "_" + recomputation->name).str());
        symbols.insert(forward, ++Block::iterator(callee));
      }
    }
    for (auto &[variant, closure] : closures)
      closePullback(closure, *variant.second, symbols);
    for (const auto &[pull, variant] : pulls)
      replacePull(pull, closures[variant]);
  }
};

} // namespace
} // namespace kerf
