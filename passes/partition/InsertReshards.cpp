#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_INSERTRESHARDS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

class Resharding {
public:
  explicit Resharding(ModuleOp module)
      : symbols(module), mesh(dist::meshOf(module)) {}

  LogicalResult run(func::FuncOp function) {
    made.clear();
    if (failed(run(function.front())))
      return failure();
    updateSignature(function);
    return success();
  }

private:
  LogicalResult run(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block))
      if (failed(visit(&op)))
        return failure();
    return success();
  }

  LogicalResult visit(Operation *op) {
    if (isa<MergeOp>(op) && isInMain(op))
      return success(); // The pull that uses it knows its sharding.
    if (auto factored = dyn_cast<FactorOp>(op))
      return visit(factored);
    if (auto pullback = dyn_cast<PullbackOp>(op))
      return run(*pullback.getBody());
    if (auto call = dyn_cast<func::CallOp>(op))
      pass(call->getOpOperands(), calleeOf(call).front(), call.getResults());
    if (auto pull = dyn_cast<PullOp>(op))
      pass(pull.getCotangentsMutable(),
           *(*calleeOf(pull.getCall()).getOps<PullbackOp>().begin()).getBody(),
           pull.getResults());
    if (isa<LossOp>(op))
      require(op->getOpOperand(0), {{}, dist::lossAxesOf(mesh), Combiner::Sum});
    if (auto assign = dyn_cast<AssignOp>(op))
      require(assign.getValueMutable(),
              Sharding::replicated(assign.getValue().getType().getRank()));
    if (auto update = dyn_cast<UpdateOp>(op))
      op->setOperand(
          0, shardOf(update.getParameter().getDefiningOp<ParameterOp>()));
    return success();
  }

  LogicalResult visit(FactorOp op) {
    FactorRule rule = op.getFactorRule();
    Strategy strategy = dist::strategyOf(op);
    if (!rule.allows(strategy))
      return op.emitOpError()
             << "cannot be cut by " << op->getAttr(dist::kStrategyAttr);
    for (OpOperand &use : op->getOpOperands()) {
      Sharding sharding =
          rule.operandSharding(strategy, use.getOperandNumber());
      // An argument arrives in the sharding that its share or merge has.
      if (isa<BlockArgument>(use.get()) && isa<ShareOp, MergeOp>(op) &&
          settled.insert(use.get()).second)
        use.get().setType(dist::withSharding(use.get().getType(), sharding));
      require(use, sharding);
    }
    for (OpResult result : op->getResults())
      result.setType(dist::withSharding(
          result.getType(),
          rule.resultSharding(strategy, result.getResultNumber())));

    if (isa<ShareOp, MergeOp, PinOp>(op)) {
      OpBuilder builder(op);
      op->getResult(0).replaceAllUsesWith(
          sum(builder, op->getOperands(), op->getResult(0).getType()));
      op->erase();
    }
    return success();
  }

  static Value sum(OpBuilder &builder, ValueRange parts, Type type) {
    Value total = parts.front();
    for (Value part : parts.drop_front())
      total = builder.create<AddOp>(part.getLoc(), type,
                                    ValueRange{total, part}, nullptr);
    return total;
  }

  func::FuncOp calleeOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCallee());
  }

  /// Gives a call or a pull the shardings of the block that it runs.
  template <typename Uses>
  void pass(Uses &&uses, Block &callee, ResultRange results) {
    for (auto [use, argument] : llvm::zip(uses, callee.getArguments()))
      require(use, dist::shardingOf(argument.getType()));
    for (auto [result, type] :
         llvm::zip(results, callee.getTerminator()->getOperandTypes()))
      result.setType(type);
  }

  void require(OpOperand &use, const Sharding &sharding) {
    Value value = use.get();
    OpBuilder builder(use.getOwner());
    auto merge = value.getDefiningOp<MergeOp>();
    if (!merge)
      return use.set(reshard(builder, value, sharding));
    auto parts = llvm::map_to_vector(merge.getInputs(), [&](Value part) {
      return reshard(builder, part, sharding);
    });
    use.set(sum(builder, parts, parts.front().getType()));
    merge.erase();
  }

  Value reshard(OpBuilder &builder, Value value, const Sharding &sharding) {
    if (auto parameter = value.getDefiningOp<ParameterOp>())
      value = shardOf(parameter);
    if (value.getDefiningOp<InputOp>())
      value = shardOf(value, {sharding.dims, {}, Combiner::Sum});
    Type type = dist::withSharding(value.getType(), sharding);
    if (type == value.getType())
      return value;
    // A splat can be made in any split.
    if (auto constant = value.getDefiningOp<ConstantOp>();
        constant && constant.getValue().isSplat() && sharding.partial.empty() &&
        dist::shardingOf(value.getType()).partial.empty())
      return builder.create<ConstantOp>(constant.getLoc(), type,
                                        constant.getValue());
    // Each block reshards for itself, so that only what blocks return passes
    // between stages.
    Value &result = made[{value, type}];
    if (!result || isInMain(result.getDefiningOp()))
      result = builder.create<dist::ReshardOp>(
          builder.getInsertionPoint()->getLoc(), type, value);
    return result;
  }

  /// A parameter has the strategy that its gradient is collected with.
  Value shardOf(ParameterOp parameter) {
    Strategy strategy = dist::strategyOf(parameter);
    Sharding sharding{{}, unite(strategy.partial), Combiner::Sum};
    for (char factor : defaultIndices(parameter.getType().getRank()))
      sharding.dims.push_back(strategy.axesOf(factor));
    return shardOf(parameter, sharding);
  }

  Value shardOf(Value declaration, const Sharding &sharding) {
    Type type = dist::withSharding(declaration.getType(),
                                   {sharding.dims, {}, Combiner::Sum});
    Value &shard = made[{declaration, type}];
    if (!shard) {
      OpBuilder builder(declaration.getContext());
      builder.setInsertionPointAfterValue(declaration);
      shard = builder.create<dist::ShardOp>(
          declaration.getLoc(), type, declaration,
          builder.getAttr<dist::ShardingAttr>(sharding));
    }
    return shard;
  }

  SymbolTable symbols;
  Mesh mesh;
  /// Reshards are made before their first user, and so dominate the later ones.
  DenseMap<std::pair<Value, Type>, Value> made;
  /// The arguments whose sharding is decided.
  DenseSet<Value> settled;
};

struct InsertReshards : impl::InsertReshardsBase<InsertReshards> {
  void runOnOperation() override {
    // A call takes its shardings from its callee, so `@main` comes last.
    auto functions = llvm::to_vector(getOperation().getOps<func::FuncOp>());
    std::ranges::stable_partition(
        functions, [](func::FuncOp f) { return f.getName() != "main"; });
    Resharding resharding(getOperation());
    for (func::FuncOp function : functions)
      if (failed(resharding.run(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace kerf
