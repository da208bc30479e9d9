#include "dialects/graph/ExpertOps.h"
#include "passes/Passes.h"
#include "passes/prepare/DimensionTags.h"

#include <cmath>

using namespace mlir;

namespace kerf {
#define GEN_PASS_DEF_SORTTOKENS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// One tensor of choices, and the rows that it sorts tokens into.
struct Routing {
  RouteOp route;
  /// Sources, banks and slots.
  Shape rows;
  double load = 1;
  /// The tensors that have been dispatched, with a width and without.
  DenseMap<Value, Value> dispatched[2];
  /// Those that experts computed, each [tokens…, k, width].
  DenseMap<Value, Value> computed;
};

class Sorter {
public:
  Sorter(MLIRContext *context, int64_t banks, double capacity)
      : builder(context), banks(banks), capacity(capacity) {}

  void run(Block &body) && {
    for (Operation &op : llvm::make_early_inc_range(body)) {
      builder.setInsertionPoint(&op);
      if (auto linear = dyn_cast<ExpertLinearOp>(op))
        replace(linear);
      else if (isa<ElementwiseOp>(op))
        for (Routing &routing : llvm::make_second_range(routings))
          follow(cast<FactorOp>(op), routing);
    }
    if (!routings.empty())
      eraseUnusedOps(body);
  }

private:
  Routing &routingOf(ExpertLinearOp op) {
    Value choices = op.getChoices();
    int64_t experts = shapeOf(op.getWeights()).front();
    Routing &routing = routings[{choices, experts}];
    if (routing.route)
      return routing;
    routing.route = builder.create<RouteOp>(
        op.getLoc(), choices.getType(),
        typeOf(choices).clone({banks, banks, experts / banks}), choices);

    // At worst, every token gives one bank as many choices as it can.
    Shape slots = shapeOf(choices);
    slots.front() /= banks;
    double evenSlots =
        static_cast<double>(elementsOf(slots)) / static_cast<double>(banks);
    slots.back() = std::min(slots.back(), experts / banks);
    // The batch stays whole, for the axes that must divide it.
    for (size_t dim = slots.size() - 1; dim > 0 && capacity > 0; --dim) {
      int64_t others = elementsOf(slots) / slots[dim];
      slots[dim] = static_cast<int64_t>(std::min(
          static_cast<double>(slots[dim]),
          std::ceil(capacity * evenSlots / static_cast<double>(others))));
    }
    routing.load = evenSlots / static_cast<double>(elementsOf(slots));
    routing.rows = {banks, banks};
    llvm::append_range(routing.rows, slots);
    return routing;
  }

  static Type sortedTypeOf(Value tensor, const Routing &routing,
                           bool hasWidth = true) {
    Shape shape = routing.rows;
    if (hasWidth)
      shape.push_back(shapeOf(tensor).back());
    return typeOf(tensor).clone(shape);
  }

  Value sorted(Value tensor, Routing &routing, bool hasWidth = true) {
    if (Value rows = routing.computed.lookup(tensor))
      return rows;
    Value &rows = routing.dispatched[hasWidth][tensor];
    if (!rows)
      rows = builder.create<DispatchOp>(routing.route.getLoc(),
                                        sortedTypeOf(tensor, routing, hasWidth),
                                        tensor, routing.route.getPlaces());
    return rows;
  }

  void replace(ExpertLinearOp op) {
    Routing &routing = routingOf(op);
    Value rows = builder.create<GroupedEinsumOp>(
        op.getLoc(), sortedTypeOf(op, routing), "i,oi->o",
        sorted(op.getInput(), routing), op.getWeights(),
        routing.route.getCounts(), APFloat(routing.load));
    Value tokens = builder.create<CombineOp>(op.getLoc(), op.getType(), rows,
                                             routing.route.getPlaces());
    if (op.getType().getRank() > op.getChoices().getType().getRank())
      routing.computed[tokens] = rows;
    op.replaceAllUsesWith(tokens);
    op.erase();
  }

  /// Repeats an elementwise op on sorted rows, if what it reads is theirs or
  /// can be dispatched. The original goes unless something else needs it.
  void follow(FactorOp op, Routing &routing) {
    IndexSpec spec = op.getIndices();
    const std::string &all = spec.results[0];
    bool isFollowed = false;
    for (auto [operand, indices] :
         llvm::zip(op->getOperands(), spec.operands)) {
      if (routing.computed.contains(operand)) {
        if (indices != all)
          return;
        isFollowed = true;
      } else if (indices.empty() ? !isRecomputable(operand)
                                 : !holdsFloats(operand) ||
                                       indices.size() + 2 < all.size() ||
                                       !all.starts_with(indices)) {
        return;
      }
    }
    if (!isFollowed)
      return;

    std::string rows = defaultIndices(std::ssize(routing.rows) + 1);
    IndexSpec sortedSpec{{}, {rows}};
    SmallVector<Value> operands;
    for (auto [operand, indices] :
         llvm::zip(op->getOperands(), spec.operands)) {
      operands.push_back(
          indices.empty() ? operand : sorted(operand, routing, indices == all));
      sortedSpec.operands.push_back(
          rows.substr(0, typeOf(operands.back()).getRank()));
    }
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    copy->setAttr("spec", builder.getStringAttr(sortedSpec.str()));
    copy->getResult(0).setType(sortedTypeOf(op->getResult(0), routing));
    routing.computed[op->getResult(0)] = copy->getResult(0);
  }

  OpBuilder builder;
  int64_t banks;
  double capacity;
  /// By their choices and their number of experts.
  llvm::MapVector<std::pair<Value, int64_t>, Routing> routings;
};

struct SortTokens : impl::SortTokensBase<SortTokens> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<ExpertLinearOp> ops;
    getOperation().walk([&](ExpertLinearOp op) { ops.push_back(op); });
    if (ops.empty())
      return;
    DimensionTags tags(getOperation());
    for (ExpertLinearOp op : ops)
      if (failed(check(op, tags)))
        return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>())
      Sorter(&getContext(), ep, capacity).run(function.front());
  }

  LogicalResult check(ExpertLinearOp op, const DimensionTags &tags) {
    std::optional<int64_t> batch = tags.findBatch(op.getChoices());
    if (batch.value_or(ep > 1) != 0)
      return op.emitOpError("needs the batch as its tokens' first dimension");
    int64_t experts = shapeOf(op.getWeights()).front(),
            rows = shapeOf(op.getChoices()).front();
    if (ep < 1 || experts % ep != 0 || rows % ep != 0)
      return op.emitOpError()
             << "has " << experts << " experts and " << rows
             << " rows, and ep=" << ep.getValue() << " must divide both";
    return success();
  }
};

} // namespace
} // namespace kerf
