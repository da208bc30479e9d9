#include "passes/Passes.h"
#include "passes/partition/Padding.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_LOCALIZE
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// Rewrites one function. Every value has its local type by the time it is
/// used.
class Localizer {
public:
  explicit Localizer(func::FuncOp function) : builder(function.getContext()) {
    // Rules need the global shapes, so they are read before any type changes.
    function.walk([&](FactorOp op) {
      if (op->hasAttr(dist::kStrategyAttr))
        rules.try_emplace(op, op.getFactorRule());
    });
    function.walk([&](OutputOp output) {
      output->setAttr(dist::kGlobalAttr,
                      TypeAttr::get(output.getValue().getType()));
    });
    localize(function.front());
    updateSignature(function);
  }

private:
  void localize(Block &block) {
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
        localize(region.front());
      builder.setInsertionPoint(&op);
      Formula f(builder, op.getLoc());
      if (auto rule = rules.find(&op); rule != rules.end())
        localizeFactors(f, &op, rule->second);
      if (auto constant = dyn_cast<ConstantOp>(op);
          constant && constant.getValue().isSplat())
        constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                  .resizeSplat(constant.getType()));
      op.removeAttr(dist::kStrategyAttr);
      op.removeAttr(kIdAttr);
      localizeMove(f, &op);
    }
  }

  void localizeFactors(Formula &f, Operation *op, const FactorRule &rule) {
    Strategy strategy = dist::strategyOf(op);
    for (const Factor &factor : rule.factors) {
      const Axes &axes = strategy.axesOf(factor.name);
      if (axes.empty())
        continue;
      int64_t chunk = rule.localSize(strategy, factor.name);
      if (factor.kind == FactorKind::Reduction &&
          factor.size % sizeOf(axes) != 0)
        for (OpOperand &use : op->getOpOperands())
          for (auto [dim, names] :
               llvm::enumerate(rule.operands[use.getOperandNumber()]))
            if (names.starts_with(factor.name) && holdsFloats(use.get()))
              mask(f, use, dim, axes, factor.size, rule.combiner);
      if (rule.positions && rule.positions->factor == factor.name) {
        OpOperand &ids = op->getOpOperand(rule.positions->operand);
        ids.set(f.sub(indexed(ids.get()), firstPosition(f, axes, chunk)).value);
      }
      if (isa<IotaOp>(op)) {
        Indexed positions =
            f.add(f.iota('a', chunk), firstPosition(f, axes, chunk));
        op->getResult(0).replaceAllUsesWith(positions.value);
      }
    }
  }

  /// Puts the combiner's identity into the padding of one dimension.
  void mask(Formula &f, OpOperand &use, size_t dim, const Axes &axes,
            int64_t size, Combiner combiner) {
    Value tensor = use.get();
    bool isZero = combiner == Combiner::Sum;
    // A parameter's padding is loaded as zeros, and the optimizer keeps it so.
    if (isZero && (isArgumentWith(tensor, kParameterAttr) ||
                   zeroedDims.lookup(tensor) >> dim & 1))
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

  static void resize(Formula &f, OpOperand &use, int64_t dim, int64_t size) {
    if (shapeOf(use.get())[dim] != size)
      use.set(f.slice(indexed(use.get()), dim, 0, size).value);
  }

  /// Collectives move whole chunks: pads what they split, and trims what they
  /// gather.
  void padChunks(Formula &f, Operation *op, const Axes &axes,
                 std::optional<int64_t> gathered,
                 std::optional<int64_t> split) {
    Value result = op->getResult(0);
    Shape shape = shapeOf(result);
    if (split)
      resize(f, op->getOpOperand(0), *split, shape[*split] * sizeOf(axes));
    if (!gathered)
      return;
    int64_t size = std::exchange(
        shape[*gathered], shapeOf(op->getOperand(0))[*gathered] * sizeOf(axes));
    if (size == shape[*gathered])
      return;
    result.setType(typeOf(result).clone(shape));
    builder.setInsertionPointAfter(op);
    Value trimmed = f.slice(indexed(result), *gathered, 0, size).value;
    result.replaceAllUsesExcept(trimmed, trimmed.getDefiningOp());
  }

  void localizeMove(Formula &f, Operation *op) {
    auto replace = [&](Indexed local) {
      local.value.setType(op->getResult(0).getType());
      op->getResult(0).replaceAllUsesWith(local.value);
      op->erase();
    };
    if (auto slice = dyn_cast<dist::SliceOp>(op)) {
      int64_t dim = slice.getDimAttr().getInt(), chunk = shapeOf(slice)[dim];
      Value first = firstPosition(f, slice.getAxes().getValue(), chunk).value;
      replace(f.slice(indexed(slice.getInput()), dim, 0, chunk, first));
    } else if (auto partial = dyn_cast<dist::MakePartialOp>(op)) {
      Indexed index = deviceIndex(f, partial.getAxes().getValue());
      replace(f.select(f.compare(Predicate::Eq, index, f.integer(0)),
                       indexed(partial.getInput()), f.number(0)));
    } else if (auto gather = dyn_cast<dist::AllGatherOp>(op)) {
      padChunks(f, op, gather.getAxes().getValue(), gather.getDim(), {});
    } else if (auto scatter = dyn_cast<dist::ReduceScatterOp>(op)) {
      padChunks(f, op, scatter.getAxes().getValue(), {}, scatter.getDim());
    } else if (auto exchange = dyn_cast<dist::AllToAllOp>(op)) {
      padChunks(f, op, exchange.getAxes().getValue(), exchange.getGatherDim(),
                exchange.getSplitDim());
    }
  }

  OpBuilder builder;
  DenseMap<Operation *, FactorRule> rules;
  DenseMap<Value, Value> masked;
  /// A bit for each dimension whose padding is known to be zero.
  DenseMap<Value, unsigned> zeroedDims;
};

struct Localize : impl::LocalizeBase<Localize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      (void)Localizer(function);
  }
};

} // namespace
} // namespace kerf
