#include "passes/planner/search/Choices.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace kerf::planner {
namespace {

/// A choice, and the part of the tensor axis that it leaves over.
struct Split {
  Strategy choice;
  Axes unused;
};

bool has(const std::string &factors, char name) {
  return factors.find(name) != std::string::npos;
}

std::vector<Split> listSplits(int64_t tp, const Decision &decision) {
  Axes all = join({{kTensorAxis, 1, tp}});
  std::vector<Split> splits = {{{}, all}};
  if (tp == 1 || decision.isOutput)
    return splits;

  // The batch and the sequence have layout keys of their own. A statistic stays
  // whole: to split it would be to split the activations between GEMMs, which
  // `sp=off` rules out.
  std::vector<Factor> factors;
  std::ranges::copy_if(
      decision.factors, std::back_inserter(factors), [&](const Factor &factor) {
        return factor.kind != FactorKind::Whole && factor.size > 1 &&
               !has(decision.sequence + decision.statistics, factor.name) &&
               factor.name != decision.batch;
      });
  for (const Factor &factor : factors)
    splits.push_back({{{{factor.name, all}}, {}}, {}});

  // A factor that the axis does not divide can take the part of it that does,
  // as two key heads take half of four devices.
  for (const Factor &factor : factors) {
    int64_t part = std::gcd(factor.size, tp);
    if (part == 1 || part == tp)
      continue;
    Axes major = {{kTensorAxis, 1, part}},
         minor = {{kTensorAxis, part, tp / part}};
    splits.push_back({{{{factor.name, major}}, {}}, minor});
    for (const Factor &other : factors)
      if (other.name != factor.name)
        splits.push_back(
            {{{{factor.name, major}, {other.name, minor}}, {}}, {}});
  }
  return splits;
}

/// Whether a split takes only `factors`, and takes all devices unless there is
/// nothing more to split: with fewer key heads than devices, each head's
/// weights are copied.
bool splitsFully(const Decision &decision, const Split &split,
                 const std::string &factors) {
  if (!std::ranges::all_of(split.choice.splits, [&](auto &entry) {
        return has(factors, entry.first);
      }))
    return false;
  auto isExhausted = [&](const Factor &factor) {
    return !has(factors, factor.name) ||
           has(decision.wholeElsewhere, factor.name) ||
           factor.size == sizeOf(split.choice.axesOf(factor.name));
  };
  return split.unused.empty() ||
         (!split.choice.splits.empty() && factors.size() > 1 &&
          std::ranges::all_of(decision.factors, isExhausted));
}

bool isByColumnsOrRows(const Decision &decision, const Split &split) {
  return splitsFully(decision, split, decision.columns) ||
         splitsFully(decision, split, decision.rows);
}

} // namespace

std::vector<Strategy> listChoices(const PriceList &prices,
                                  const Decision &decision) {
  const Program &program = prices.program;
  std::vector<Split> splits = listSplits(prices.layout.tp, decision);
  std::erase_if(splits, [&](const Split &split) {
    return !std::ranges::all_of(decision.ops, [&](int index) {
      const Op &op = program.ops[index];
      return op.rule.allows(prices.strategyOf(op, split.choice));
    });
  });
  auto conforms = [&](const Split &split) {
    return isByColumnsOrRows(decision, split);
  };
  if (prices.layout.scheme == Scheme::OneD &&
      std::ranges::any_of(splits, conforms))
    std::erase_if(splits, std::not_fn(conforms));

  std::vector<Strategy> choices;
  choices.reserve(2 * splits.size());
  for (const Split &split : splits)
    choices.push_back(split.choice);
  // A sum may instead stay partial over what it does not split.
  if (std::ranges::any_of(decision.ops,
                          [&](int op) { return program.ops[op].takesPartial; }))
    for (const Split &split : splits)
      if (!split.unused.empty())
        choices.push_back({split.choice.splits, split.unused});
  return choices;
}

} // namespace kerf::planner
