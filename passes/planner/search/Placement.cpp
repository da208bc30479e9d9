#include "passes/planner/search/Placement.h"
#include "passes/planner/cost/Buckets.h"
#include "passes/planner/search/Choices.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace kerf::planner {

static constexpr double kForbidden = std::numeric_limits<double>::infinity();

Placement::Placement(const Couplings &couplings, Catalog &catalog,
                     const PriceList &prices, bool isRelaxed)
    : catalog(catalog), least{kForbidden}, program(prices.program),
      couplings(couplings) {
  choices.reserve(program.decisions.size());
  for (const std::vector<Strategy> &some :
       listChoices(prices, catalog, isRelaxed)) {
    auto decision = static_cast<int>(choices.size());
    if (some.empty()) {
      obstacle = decision;
      mixesRows = true;
      return;
    }
    choices.emplace_back();
    for (const Strategy &choice : some)
      choices.back().push_back(&catalog.cut(decision, choice));
    sizes.push_back(static_cast<int>(some.size()));
  }
  seconds.reserve(couplings.scopes.size());
  for (auto [first, second] : couplings.scopes) {
    CostTable &table = seconds.emplace_back(CostTable{{first}, {}});
    if (second != first)
      table.variables.push_back(second);
    table.costs.resize(choices[first].size() *
                       (second == first ? 1 : choices[second].size()));
  }

  addOps();
  for (const Couplings::Edge &edge : couplings.edges)
    addEdge(edge, prices.layout);
  forbidUntying();

  Tables inLayer;
  for (size_t scope : couplings.layerScopes)
    inLayer.push_back(&seconds[scope]);
  least = {leastOf(allTables()), leastOf(inLayer) / real(program.layers())};
}

void Placement::addOps() {
  for (size_t routine = 0; routine < program.routines.size(); ++routine)
    for (int op : program.routines[routine].ops) {
      int decision = program.ops[op].decision;
      for (int i = 0; i < sizes[decision]; ++i)
        seconds[decision].costs[i] +=
            couplings.calls[routine] *
            catalog.opOf(op, *choices[decision][i]).price.seconds();
    }
}

double Placement::reshardSeconds(const Form *from, const Form *to,
                                 const Op &user, const Layout &layout) {
  const ReshardPrice &price = catalog.route(from, to).price;
  if (price.isImpossible && !std::exchange(isBlocked, true))
    obstacle = user.decision;
  mixesRows |= price.crossesReplicas || price.isImpossible;
  if (price.isImpossible)
    return kForbidden;
  // Under `1d` without `sp`, activations are whole between a row GEMM and the
  // next column GEMM. A pin overrules that.
  bool breaksScheme = price.scatters && !layout.sp &&
                      layout.scheme == Scheme::OneD && program.mesh.empty();
  if (!user.backward && (breaksScheme || price.makesPartial) &&
      !program.decisions[user.decision].pin)
    return kForbidden;
  return price.seconds();
}

void Placement::addEdge(const Couplings::Edge &edge, const Layout &layout) {
  const Tensor &tensor = program.tensors[edge.tensor];
  auto [producer, user] = couplings.scopes[edge.scope];
  llvm::SmallVector<const Form *, 16> made, wanted;
  for (const Cut *cut : choices[producer])
    made.push_back(catalog.opOf(tensor.op, *cut).results[tensor.result]);
  std::vector<double> &costs = seconds[edge.scope].costs;
  for (int b = 0; b < sizes[user]; ++b) {
    wanted.clear();
    for (auto [op, operand] : edge.uses) {
      const Form *want = catalog.opOf(op, *choices[user][b]).operands[operand];
      if (std::ranges::count(wanted, want))
        continue;
      wanted.push_back(want);
      for (int a = 0; a < sizes[producer]; ++a)
        if (made[a] != want && (producer != user || a == b))
          costs[producer == user ? b : a * sizes[user] + b] +=
              edge.calls *
              reshardSeconds(made[a], want, program.ops[op], layout);
    }
  }
}

/// A parameter lies one way, whichever block uses it.
void Placement::forbidUntying() {
  for (size_t scope : couplings.ties) {
    auto [first, second] = couplings.scopes[scope];
    auto cost = seconds[scope].costs.begin();
    for (const Cut *one : choices[first])
      for (const Cut *other : choices[second])
        *cost++ += one->choice == other->choice ? 0 : kForbidden;
  }
}

Placement::Tables Placement::allTables() const {
  Tables tables;
  tables.reserve(seconds.size() + couplings.intakes.size());
  for (const CostTable &table : seconds)
    tables.push_back(&table);
  return tables;
}

double Placement::leastOf(const Tables &tables) const {
  std::optional<std::vector<int>> picked = minimize(sizes, tables);
  if (!picked)
    return kForbidden;
  double sum = 0;
  for (const CostTable *table : tables) {
    size_t entry = 0;
    for (int decision : table->variables)
      entry = entry * sizes[decision] + (*picked)[decision];
    sum += table->costs[entry];
  }
  return sum;
}

double Placement::leastWeightSeconds() const {
  Tables tables;
  for (size_t scope = 0; scope < seconds.size(); ++scope)
    if (auto [producer, user] = couplings.scopes[scope];
        producer != user && (program.decisions[producer].isWeight ||
                             program.decisions[user].isWeight))
      tables.push_back(&seconds[scope]);
  return leastOf(tables);
}

/// Of what one micro-batch saves for its backward pass.
std::vector<CostTable> Placement::priceSavedBytes(double secondsPerByte) const {
  std::vector<CostTable> tables;
  for (const Couplings::Edge &edge : couplings.edges) {
    if (!edge.isSaved || secondsPerByte == 0)
      continue;
    int user = couplings.scopes[edge.scope].second;
    auto [op, operand] = edge.uses.back();
    CostTable &table = tables.emplace_back(CostTable{{user}, {}});
    for (const Cut *cut : choices[user])
      table.costs.push_back(
          edge.calls * secondsPerByte *
          real(catalog.opOf(op, *cut).operands[operand]->bytes));
  }
  return tables;
}

CostTable Placement::priceIntake(const Couplings::Intake &intake,
                                 const PriceList &prices,
                                 double secondsPerByte) const {
  // Ops are placed alike under every ZeRO stage.
  Layout plain = prices.layout;
  plain.zero = 0;
  const Parameter &parameter = *intake.parameter;
  CostTable table{{intake.decision}, {}};
  for (const Cut *cut : choices[intake.decision]) {
    BucketKind alone{.elementBytes = parameter.elementBytes,
                     .isTrained = parameter.isTrained,
                     .partial = cut->choice.partial,
                     .isBanked = bankedFactorOf(program, parameter) != 0};
    alone.add(parameter.shape, shardingOf(program, parameter, cut->choice));
    BucketCost cost = priceBucket(prices, plain, alone);
    table.costs.push_back(intake.count *
                          ((cost.reduce.seconds() + cost.measure.seconds() +
                            cost.update.seconds()) /
                               real(prices.microBatches) +
                           secondsPerByte * real(cost.memory.totalBytes())));
  }
  return table;
}

std::optional<Cutting> Placement::solve(const PriceList &prices,
                                        double secondsPerByte) const {
  if (least.seconds == kForbidden)
    return std::nullopt;
  double inFlight = real(std::min(prices.microBatches, prices.layout.pp));
  std::vector<CostTable> more = priceSavedBytes(inFlight * secondsPerByte);
  for (const Couplings::Intake &intake : couplings.intakes)
    if (sizes[intake.decision] > 1)
      more.push_back(priceIntake(intake, prices, secondsPerByte));
  Tables tables = allTables();
  for (const CostTable &table : more)
    tables.push_back(&table);

  std::optional<std::vector<int>> picked = minimize(sizes, tables);
  if (!picked)
    return std::nullopt;
  Cutting cuts(choices.size());
  for (size_t decision = 0; decision < cuts.size(); ++decision)
    cuts[decision] = choices[decision][(*picked)[decision]];
  return cuts;
}

} // namespace kerf::planner
