#include "dialects/graph/ExpertOps.h"
#include "passes/Passes.h"
#include "passes/partition/LocalMoves.h"
#include "passes/partition/Padding.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_LOCALIZE
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// The axes over which an op's tensors lie along a factor. For one that is
/// taken in steps, they are not the strategy's.
Axes axesAlong(const FactorRule &rule, const Strategy &strategy, char factor) {
  for (auto [i, tensor] : llvm::enumerate(
           llvm::concat<const TensorFactors>(rule.operands, rule.results)))
    for (auto [dim, names] : llvm::enumerate(tensor))
      if (names.starts_with(factor))
        return (i < rule.operands.size()
                    ? rule.operandSharding(strategy, i)
                    : rule.resultSharding(strategy, i - rule.operands.size()))
            .dims[dim];
  return {};
}

/// A parameter's padding is loaded as zeros, and the optimizer keeps it so.
bool isPaddedWithZeros(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<ReshapeOp>())
    tensor = reshape->getOperand(0);
  return isArgumentWith(tensor, kParameterAttr);
}

/// Rewrites one function. Every value has its local type by the time it is
/// used.
class Localizer {
public:
  explicit Localizer(ModuleOp module)
      : builder(module.getContext()), mesh(dist::meshOf(module)) {}

  LogicalResult run(func::FuncOp function) && {
    // Rules need the global shapes, so they are read before any type changes.
    function.walk([&](FactorOp op) {
      if (op->hasAttr(dist::kStrategyAttr))
        rules.try_emplace(op, op.getFactorRule());
    });
    function.walk([&](OutputOp output) {
      output->setAttr(dist::kGlobalAttr,
                      TypeAttr::get(output.getValue().getType()));
    });
    if (failed(localize(function.front())))
      return failure();
    updateSignature(function);
    return success();
  }

private:
  LogicalResult localize(Block &block) {
    for (Value argument : block.getArguments())
      argument.setType(dist::localTypeOf(argument.getType()));
    for (Operation &op : llvm::make_early_inc_range(block)) {
      for (OpOperand &use : op.getOpOperands())
        if (Value zeroed = masked.lookup(use.get());
            zeroed &&
            zeroed.getParentRegion()->isAncestor(op.getParentRegion()))
          use.set(zeroed);
      for (Value result : op.getResults())
        result.setType(dist::localTypeOf(result.getType()));
      for (Region &region : op.getRegions())
        if (failed(localize(region.front())))
          return failure();
      if (auto constant = dyn_cast<ConstantOp>(op);
          constant && constant.getValue().isSplat())
        constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                  .resizeSplat(constant.getType()));
      Strategy strategy = dist::strategyOf(&op);
      op.removeAttr(dist::kStrategyAttr);
      op.removeAttr(kIdAttr);
      auto rule = rules.find(&op);
      if (failed(rule == rules.end()
                     ? localizeMove(&op)
                     : localizeFactors(&op, rule->second, strategy)))
        return failure();
    }
    return success();
  }

  LogicalResult localizeFactors(Operation *op, const FactorRule &rule,
                                const Strategy &strategy) {
    builder.setInsertionPoint(op);
    Formula f(builder, op->getLoc());
    maskReductions(f, op, rule, strategy);
    if (auto route = dyn_cast<RouteOp>(op))
      routeNoPadding(f, route, rule, strategy);
    if (rule.positions && failed(shiftPositions(f, op, rule, strategy)))
      return failure();
    if (isa<IotaOp>(op) && !strategy.axesOf(rule.factors[0].name).empty()) {
      const Factor &factor = rule.factors[0];
      op->getResult(0).replaceAllUsesWith(
          chunkPositions(f, axesAlong(rule, strategy, factor.name), factor.size)
              .value);
    }
    if (auto attention = dyn_cast<AttentionOp>(op))
      return foldQueries(attention, rule.operandSharding(strategy, 0));
    if (auto gradient = dyn_cast<AttentionGradOp>(op))
      return foldQueries(gradient, rule.operandSharding(strategy, 0));
    std::vector<Axes> moves = rule.steppedAxes(strategy);
    return moves.empty() ? success() : replaceBySumma(op, moves);
  }

  /// Tokens in the padding choose no expert, and so take no row.
  static void routeNoPadding(Formula &f, RouteOp op, const FactorRule &rule,
                             const Strategy &strategy) {
    for (const Factor &factor : rule.factors) {
      const Axes &axes = strategy.axesOf(factor.name);
      if (factor.size % sizeOf(axes) == 0)
        continue;
      Indexed positions{chunkPositions(f, axes, factor.size).value,
                        {factor.name}};
      op.getChoicesMutable().assign(
          f.select(f.compare(Predicate::Lt, positions, f.integer(factor.size)),
                   indexed(op.getChoices()), f.integer(-1))
              .value);
    }
  }

  /// Makes ids count from the start of this device's chunk. One that falls in
  /// the chunk's padding does no harm, as a sum masks it.
  static LogicalResult shiftPositions(Formula &f, Operation *op,
                                      const FactorRule &rule,
                                      const Strategy &strategy) {
    const Factor &factor = *rule.find(rule.positions->factor);
    Axes axes = axesAlong(rule, strategy, factor.name);
    if (usesAxis(axes, kContextAxis))
      return op->emitOpError()
             << "cannot split '" << StringRef(&factor.name, 1)
             << "' over the folded cp axis, because ids count along it";
    OpOperand &ids = op->getOpOperand(rule.positions->operand);
    if (!axes.empty())
      ids.set(
          f.sub(indexed(ids.get()), firstPosition(f, axes, factor.size)).value);
    return success();
  }

  template <typename Op>
  LogicalResult foldQueries(Op op, const Sharding &queries) {
    const Axes &axes = queries.dims[1];
    if (axes.empty())
      return success();
    if (axes != Axes{{kContextAxis, 1, mesh.sizeOf(kContextAxis)}})
      return op.emitOpError() << "splits its queries over " << toString(axes)
                              << ", but only the whole cp axis can split them";
    op.setFolded(sizeOf(axes));
    return success();
  }

  LogicalResult replaceBySumma(Operation *op, const std::vector<Axes> &moves) {
    auto einsum = dyn_cast<EinsumOp>(op);
    if (!einsum || llvm::count(moves, Axes()) != 1)
      return op->emitOpError(
          "cannot be taken in steps: that needs an einsum, and a factor on "
          "`step` that two of its three tensors have");
    auto along = [&](size_t tensor) {
      return moves[tensor].empty()
                 ? nullptr
                 : builder.getAttr<dist::AxesAttr>(moves[tensor]);
    };
    einsum.replaceAllUsesWith(
        builder
            .create<dist::SummaOp>(
                op->getLoc(), einsum.getType(), einsum.getSpec(),
                einsum.getLhs(), einsum.getRhs(), along(0), along(1), along(2))
            .getResult());
    einsum.erase();
    return success();
  }

  void maskReductions(Formula &f, Operation *op, const FactorRule &rule,
                      const Strategy &strategy) {
    for (const Factor &factor : rule.factors) {
      if (factor.kind != FactorKind::Reduction ||
          factor.size % sizeOf(strategy.axesOf(factor.name)) == 0)
        continue;
      // Sorted rows have no padding: their counts say which are used.
      if (isa<GroupedEinsumOp>(op) &&
          rule.operands[0].back().front() != factor.name)
        continue;
      for (auto [i, use] : llvm::enumerate(op->getOpOperands()))
        for (auto [dim, names] : llvm::enumerate(rule.operands[i]))
          if (names.starts_with(factor.name) && holdsFloats(use.get()))
            mask(f, use, dim, rule.operandSharding(strategy, i).dims[dim],
                 factor.size, rule.combiner);
    }
  }

  /// Puts the combiner's identity into the padding of one dimension.
  void mask(Formula &f, OpOperand &use, size_t dim, const Axes &axes,
            int64_t size, Combiner combiner) {
    Value tensor = use.get();
    bool isZero = combiner == Combiner::Sum;
    if (isZero &&
        (isPaddedWithZeros(tensor) || zeroedDims.lookup(tensor) >> dim & 1))
      return;
    double identity = isZero ? 0 : -std::numeric_limits<double>::infinity();
    Value result =
        fillPadding(f, indexed(tensor), dim, axes, size, identity).value;
    result.setType(tensor.getType());
    use.set(result);
    // Padding may hold anything, so later users can take the zeroed tensor too,
    // and the other need not be kept.
    if (isZero) {
      masked[tensor] = result;
      zeroedDims[result] = zeroedDims.lookup(tensor) | 1U << dim;
    }
  }

  OpBuilder builder;
  Mesh mesh;
  DenseMap<Operation *, FactorRule> rules;
  DenseMap<Value, Value> masked;
  /// A bit for each dimension whose padding is known to be zero.
  DenseMap<Value, unsigned> zeroedDims;
};

struct Localize : impl::LocalizeBase<Localize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(Localizer(getOperation()).run(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace kerf
