#include "passes/planner/search/Placement.h"
#include "passes/planner/cost/Buckets.h"
#include "passes/planner/cost/Overlap.h"
#include "passes/planner/search/Choices.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

namespace kerf::planner {

static constexpr double kForbidden = std::numeric_limits<double>::infinity();

/// Whether the search gives a layout an `overlap`. A grid's GEMMs have their
/// own collectives beside them, or between them and the others.
static bool triesOverlap(const PriceList &prices) {
  return prices.program.framework.overlap.products && prices.layout.tp > 1 &&
         !hasGrid(prices.layout.scheme) &&
         prices.cluster.device.overlapSlowdown < 1;
}

Placement::Placement(const Couplings &couplings, Catalog &catalog,
                     const PriceList &prices, bool isRelaxed,
                     std::optional<int64_t> overlap)
    : catalog(catalog),
      overlap(triesOverlap(prices) ? overlap : overlap.value_or(0)),
      blocking{kForbidden}, least{kForbidden}, program(prices.program),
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

  // What overlap could take off each entry, and then what that leaves.
  std::vector<CostTable> hidden;
  if (this->overlap != 0)
    hidden = seconds;
  addOps();
  for (const Couplings::Edge &edge : couplings.edges)
    addEdge(edge, prices.layout, hidden);
  forbidUntying();

  least = blocking = leastTimesOf(seconds);
  if (hidden.empty())
    return;
  for (size_t scope = 0; scope < seconds.size(); ++scope)
    std::ranges::transform(seconds[scope].costs, hidden[scope].costs,
                           hidden[scope].costs.begin(), std::minus());
  least = leastTimesOf(hidden);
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

bool Placement::allows(const ReshardPrice &price, const Op &user,
                       const Layout &layout) {
  if (price.isImpossible && !std::exchange(isBlocked, true))
    obstacle = user.decision;
  mixesRows |= price.crossesReplicas || price.isImpossible;
  if (price.isImpossible)
    return false;
  // Under `1d` without `sp`, activations are whole between a row GEMM and the
  // next column GEMM. A pin overrules that.
  bool breaksScheme = price.scatters && !layout.sp &&
                      layout.scheme == Scheme::OneD && program.mesh.empty();
  return user.backward || !(breaksScheme || price.makesPartial) ||
         program.decisions[user.decision].pin;
}

void Placement::addEdge(const Couplings::Edge &edge, const Layout &layout,
                        std::span<CostTable> hidden) {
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
      double hiddenShare =
          1 - leastExposedShare(catalog.prices.cluster.device,
                                overlap.value_or(kOverlaps.back()),
                                program.ops[op].backward);
      for (int a = 0; a < sizes[producer]; ++a) {
        if (made[a] == want || (producer == user && a != b))
          continue;
        const ReshardPrice &price = catalog.route(made[a], want).price;
        size_t entry = producer == user ? b : a * sizes[user] + b;
        costs[entry] += allows(price, program.ops[op], layout)
                            ? edge.calls * price.seconds()
                            : kForbidden;
        if (!hidden.empty())
          hidden[edge.scope].costs[entry] +=
              edge.calls * hiddenShare * price.tensorSeconds;
      }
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

Placement::Tables
Placement::listOf(const std::vector<CostTable> &scopes) const {
  Tables tables;
  tables.reserve(scopes.size() + couplings.intakes.size());
  for (const CostTable &table : scopes)
    tables.push_back(&table);
  return tables;
}

LeastTimes Placement::leastTimesOf(const std::vector<CostTable> &scopes) const {
  Tables inLayer;
  for (size_t scope : couplings.layerScopes)
    inLayer.push_back(&scopes[scope]);
  return {leastOf(listOf(scopes)), leastOf(inLayer) / real(program.layers())};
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
  Tables tables = listOf(seconds);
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
