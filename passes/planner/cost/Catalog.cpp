#include "passes/planner/cost/Catalog.h"

#include <algorithm>
#include <utility>

namespace kerf::planner {

Catalog::Catalog(const PriceList &prices)
    : prices(prices), places(prices.program.ops.size()),
      cuts(prices.program.decisions.size()) {
  for (const Decision &decision : prices.program.decisions)
    for (size_t i = 0; i < decision.ops.size(); ++i)
      places[decision.ops[i]] = i;
}

static size_t hashOf(const Tensor &tensor, const Sharding &sharding) {
  size_t hash = tensor.elementBytes;
  auto mix = [&](size_t value) { hash = hash * 1'000'003 + value; };
  auto mixAxes = [&](const Axes &axes) {
    for (const AxisPart &part : axes)
      mix(part.axis.hash() + 31 * part.major + part.size);
  };
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    mix(tensor.shape[dim]);
    mixAxes(sharding.dims[dim]);
  }
  mix(0);
  mixAxes(sharding.partial);
  return hash;
}

const Form *Catalog::formOf(int id, Sharding sharding) {
  const Tensor &tensor = prices.program.tensors[id];
  size_t hash = hashOf(tensor, sharding);
  for (auto [form, end] = forms.equal_range(hash); form != end; ++form)
    if (const Tensor &other = *form->second.tensor;
        other.shape == tensor.shape &&
        other.elementBytes == tensor.elementBytes &&
        form->second.sharding == sharding)
      return &form->second;
  int64_t bytes = PriceList::bytesOf(tensor, sharding);
  return &forms.emplace(hash, Form{&tensor, std::move(sharding), bytes})
              ->second;
}

CutOp Catalog::cutOp(const Op &op, const Strategy &strategy) {
  CutOp cut;
  cut.price = prices.priceOf(op, strategy);
  isAnyUnaligned |= prices.isUnalignedGemm(op, strategy);
  for (size_t i = 0; i < op.operands.size(); ++i)
    cut.operands.push_back(
        formOf(op.operands[i], op.rule.operandSharding(strategy, i)));
  for (size_t i = 0; i < op.results.size(); ++i)
    cut.results.push_back(
        formOf(op.results[i], op.rule.resultSharding(strategy, i)));
  for (const Axes &axes : op.rule.steppedAxes(strategy))
    cut.moves.push_back(!axes.empty());
  cut.spilledElements = PriceList::spilledElements(op, strategy);
  return cut;
}

/// For ops of one decision.
static bool takeOneStrategy(const Op &one, const Op &other) {
  return one.takesPartial == other.takesPartial &&
         one.sumGroups == other.sumGroups &&
         std::ranges::equal(one.rule.factors, other.rule.factors, {},
                            &Factor::name, &Factor::name);
}

const Cut &Catalog::cut(int decision, const Strategy &choice) {
  for (const Cut &cut : cuts[decision])
    if (cut.choice == choice)
      return cut;
  Cut &cut = cuts[decision].emplace_front(Cut{choice, true, {}});
  const std::vector<int> &ops = prices.program.decisions[decision].ops;
  cut.ops.reserve(ops.size());
  Strategy strategy;
  const Op *previous = nullptr;
  for (int index : ops) {
    const Op &op = prices.program.ops[index];
    if (const Op *last = std::exchange(previous, &op);
        !last || !takeOneStrategy(*last, op))
      strategy = prices.strategyOf(op, choice);
    cut.isAllowed &= op.rule.allows(strategy);
    cut.ops.push_back(cutOp(op, strategy));
  }
  return cut;
}

const Route &Catalog::route(const Form *from, const Form *to) {
  const Route *&found = known[{from, to}];
  if (found)
    return *found;
  Route &route = routes.emplace_back();
  const Tensor &tensor = *from->tensor;
  const Sharding *before = &from->sharding;
  std::vector<ReshardStep> steps = reshard(tensor.shape, *before, to->sharding);
  for (const ReshardStep &step : steps) {
    route.moves.push_back({step.kind, prices.priceOf(tensor, *before, step),
                           step.communicates(), prices.overlapsBothPasses(step),
                           step.axes, step.result});
    route.price.append(route.moves.back().price);
    before = &step.result;
  }
  return *(found = &route);
}

} // namespace kerf::planner
