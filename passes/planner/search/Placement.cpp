#include "passes/planner/search/Placement.h"
#include "passes/planner/cost/Buckets.h"

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_map>
#include <utility>

namespace kerf::planner {

static constexpr double kForbidden = std::numeric_limits<double>::infinity();

class Placement::Builder {
public:
  Builder(Placement &placement, const PriceList &prices)
      : placement(placement), prices(prices), program(prices.program),
        operandLayouts(program.ops.size()), resultLayouts(program.ops.size()) {}

  void build() && {
    std::vector<double> calls(program.routines.size());
    for (const Block &block : program.blocks)
      ++calls[block.routine];
    for (size_t routine = 0; routine < calls.size(); ++routine)
      for (int op : program.routines[routine].ops)
        addOp(op, calls[routine]);
    for (size_t routine = 0; routine < calls.size(); ++routine)
      addRoutineEdges(program.routines[routine], calls[routine]);

    std::map<std::tuple<int, int, int>, double> transfers;
    for (const Transfer &transfer : program.transfers)
      ++transfers[{transfer.tensor, transfer.op, transfer.operand}];
    for (const auto &[transfer, count] : transfers)
      addEdge(std::get<0>(transfer),
              {{std::get<1>(transfer), std::get<2>(transfer)}}, count);
    addParameters();

    for (auto &[variables, costs] : tables)
      placement.seconds.push_back({variables, std::move(costs)});
  }

private:
  /// An op and one of its operands.
  using Use = std::pair<int, int>;
  /// For each choice, a tensor's shape and sharding as a number.
  using Layouts = std::vector<int>;

  const std::vector<Strategy> &choicesOf(int decision) const {
    return placement.choices[decision];
  }

  double &cost(int decision, size_t choice) {
    return cost(decision, choice, decision, choice);
  }

  double &cost(int first, size_t firstChoice, int second, size_t secondChoice) {
    return tableOf(first,
                   second)[entryOf(first, firstChoice, second, secondChoice)];
  }

  std::vector<double> &tableOf(int first, int second) {
    std::vector<double> &costs =
        tables[first == second ? std::vector{first}
                               : std::vector{first, second}];
    costs.resize(choicesOf(first).size() *
                 (first == second ? 1 : choicesOf(second).size()));
    return costs;
  }

  size_t entryOf(int first, size_t firstChoice, int second,
                 size_t secondChoice) const {
    return first == second
               ? firstChoice
               : firstChoice * choicesOf(second).size() + secondChoice;
  }

  int intern(int id, Sharding sharding) {
    const Tensor &tensor = program.tensors[id];
    auto [entry, isNew] = layoutIds.try_emplace(
        {tensor.shape, tensor.elementBytes, std::move(sharding)},
        shardings.size());
    if (isNew)
      shardings.push_back(&std::get<Sharding>(entry->first));
    return entry->second;
  }

  void addOp(int index, double calls) {
    const Op &op = program.ops[index];
    operandLayouts[index].resize(op.operands.size());
    resultLayouts[index].resize(op.results.size());
    for (size_t choice = 0; choice < choicesOf(op.decision).size(); ++choice) {
      Strategy strategy = prices.strategyOf(op, choicesOf(op.decision)[choice]);
      cost(op.decision, choice) +=
          calls * prices.priceOf(op, strategy).seconds();
      for (size_t i = 0; i < op.operands.size(); ++i)
        operandLayouts[index][i].push_back(
            intern(op.operands[i], op.rule.operandSharding(strategy, i)));
      for (size_t i = 0; i < op.results.size(); ++i)
        resultLayouts[index][i].push_back(
            intern(op.results[i], op.rule.resultSharding(strategy, i)));
    }
  }

  void addRoutineEdges(const Routine &routine, double calls) {
    std::map<std::pair<int, int>, std::vector<Use>> usesByTensorAndDecision;
    for (int index : routine.ops) {
      const Op &op = program.ops[index];
      for (int i = 0; i < std::ssize(op.operands); ++i)
        if (program.tensors[op.operands[i]].op >= 0)
          usesByTensorAndDecision[{op.operands[i], op.decision}].emplace_back(
              index, i);
    }

    for (const auto &[key, uses] : usesByTensorAndDecision) {
      const auto &[id, decision] = key;
      addEdge(id, uses, calls);
      const Tensor &tensor = program.tensors[id];
      const auto &[op, operand] = uses.back();
      if (program.ops[op].backward && !program.ops[tensor.op].backward &&
          tensor.role == Tensor::Role::Stored)
        for (size_t choice = 0; choice < choicesOf(decision).size(); ++choice)
          placement.savedBytes[decision][choice] +=
              calls *
              real(PriceList::bytesOf(
                  tensor, *shardings[operandLayouts[op][operand][choice]]));
    }
  }

  double reshardSeconds(const Tensor &tensor, int from, int to,
                        const Op &user) {
    auto [entry, isNew] = reshards.try_emplace(int64_t{from} << 32 | to);
    if (isNew)
      entry->second = prices.priceOf(tensor, *shardings[from], *shardings[to]);
    const ReshardPrice &price = entry->second;
    if (price.isImpossible && !std::exchange(isBlocked, true))
      placement.obstacle = user.decision;
    placement.mixesRows |= price.crossesReplicas || price.isImpossible;
    if (price.isImpossible)
      return kForbidden;
    // Under `1d` without `sp`, activations are whole between a row GEMM and the
    // next column GEMM. A pin overrules that.
    bool breaksScheme = price.scatters && !prices.layout.sp &&
                        prices.layout.scheme == Scheme::OneD &&
                        program.mesh.empty();
    if (!user.backward && !program.decisions[user.decision].pin &&
        (breaksScheme || price.makesPartial))
      return kForbidden;
    return price.seconds();
  }

  /// The reshards of a tensor for `uses`, which are of one decision and so
  /// share them.
  void addEdge(int id, const std::vector<Use> &uses, double calls) {
    const Tensor &tensor = program.tensors[id];
    int producer = program.ops[tensor.op].decision,
        user = program.ops[uses.front().first].decision;
    const Layouts &have = resultLayouts[tensor.op][tensor.result];
    std::vector<double> &costs = tableOf(producer, user);
    for (size_t b = 0; b < choicesOf(user).size(); ++b) {
      std::set<int> wanted;
      for (const auto &[op, operand] : uses) {
        int want = operandLayouts[op][operand][b];
        if (!wanted.insert(want).second)
          continue;
        for (size_t a = 0; a < have.size(); ++a)
          if (have[a] != want && (producer != user || a == b))
            costs[entryOf(producer, a, user, b)] +=
                calls * reshardSeconds(tensor, have[a], want, program.ops[op]);
      }
    }
  }

  void addParameters() {

    std::set<std::pair<int, int>> ties;
    for (const Parameter &parameter : program.parameters) {
      if (parameter.uses.empty())
        continue;
      int first = program.ops[parameter.uses.front().op].decision;
      ++placement.parameters.try_emplace(first, &parameter, 0)
            .first->second.second;
      for (const Parameter::Use &use : parameter.uses)
        ties.emplace(first, program.ops[use.op].decision);
    }
    // A parameter lies one way, whichever block uses it.
    for (auto [first, second] : ties)
      for (size_t a = 0; a < choicesOf(first).size() && first != second; ++a)
        for (size_t b = 0; b < choicesOf(second).size(); ++b)
          if (choicesOf(first)[a] != choicesOf(second)[b])
            cost(first, a, second, b) = kForbidden;
  }

  Placement &placement;
  const PriceList &prices;
  const Program &program;
  std::map<std::vector<int>, std::vector<double>> tables;
  std::map<std::tuple<Shape, int64_t, Sharding>, int> layoutIds;
  std::vector<const Sharding *> shardings;
  std::vector<std::vector<Layouts>> operandLayouts, resultLayouts;
  std::unordered_map<int64_t, ReshardPrice> reshards;
  bool isBlocked = false;
};

Placement::Placement(const PriceList &prices, bool isRelaxed)
    : least{kForbidden}, choices(listChoices(prices, isRelaxed)) {
  for (const std::vector<Strategy> &some : choices) {
    if (some.empty()) {
      obstacle = static_cast<int>(savedBytes.size());
      mixesRows = true;
      return;
    }
    savedBytes.emplace_back(some.size());
  }
  Builder(*this, prices).build();
  least = {leastOf(seconds), leastLayerSeconds(prices.program)};
}

double Placement::leastOf(const std::vector<CostTable> &tables) const {
  std::optional<std::vector<int>> picked = minimize(tables);
  if (!picked)
    return kForbidden;
  double sum = 0;
  for (const CostTable &table : tables) {
    size_t entry = 0;
    for (int decision : table.variables)
      entry = entry * choices[decision].size() + (*picked)[decision];
    sum += table.costs[entry];
  }
  return sum;
}

double Placement::leastLayerSeconds(const Program &program) const {
  int routine = std::ranges::find_if(program.blocks, &Block::isLayer)->routine;
  if (std::ranges::any_of(program.blocks, [&](const Block &block) {
        return block.isLayer != (block.routine == routine);
      }))
    return 0;
  std::vector<bool> isInside(choices.size());
  for (int op : program.routines[routine].ops)
    isInside[program.ops[op].decision] = true;
  std::vector<CostTable> inside;
  std::ranges::copy_if(seconds, std::back_inserter(inside), [&](auto &table) {
    return isInside[table.variables.front()] &&
           isInside[table.variables.back()];
  });
  return leastOf(inside) / real(program.layers());
}

std::optional<std::vector<int>>
Placement::minimize(std::vector<CostTable> tables) const {
  std::vector<int> sizes;
  sizes.reserve(choices.size());
  for (const std::vector<Strategy> &some : choices)
    sizes.push_back(static_cast<int>(some.size()));
  return planner::minimize(sizes, std::move(tables));
}

std::optional<std::vector<Strategy>>
Placement::solve(const PriceList &prices, double secondsPerByte) const {
  if (least.seconds == kForbidden)
    return std::nullopt;
  std::vector<CostTable> tables = seconds;
  double inFlight = real(std::min(prices.microBatches, prices.layout.pp));
  for (int decision = 0; decision < std::ssize(choices) && secondsPerByte > 0;
       ++decision) {
    tables.push_back({{decision}, savedBytes[decision]});
    for (double &cost : tables.back().costs)
      cost *= inFlight * secondsPerByte;
  }

  // Ops are placed alike under every ZeRO stage.
  Layout plain = prices.layout;
  plain.zero = 0;
  for (const auto &[decision, entry] : parameters) {
    const auto &[parameter, count] = entry;
    CostTable &table = tables.emplace_back(CostTable{{decision}, {}});
    for (const Strategy &choice : choices[decision]) {
      BucketKind alone{.elementBytes = parameter->elementBytes,
                       .isTrained = parameter->isTrained,
                       .partial = choice.partial};
      alone.add(parameter->shape,
                shardingOf(prices.program, *parameter, choice));
      BucketCost cost = priceBucket(prices, plain, alone);
      table.costs.push_back(count *
                            ((cost.reduce.seconds() + cost.update.seconds()) /
                                 real(prices.microBatches) +
                             secondsPerByte * real(cost.memory.totalBytes())));
    }
  }

  std::optional<std::vector<int>> picked = minimize(std::move(tables));
  if (!picked)
    return std::nullopt;
  std::vector<Strategy> strategies;
  strategies.reserve(choices.size());
  for (size_t decision = 0; decision < choices.size(); ++decision)
    strategies.push_back(choices[decision][(*picked)[decision]]);
  return strategies;
}

} // namespace kerf::planner
