#include "passes/planner/search/Choices.h"
#include "passes/planner/search/Propagation.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace kerf::planner {

static bool splitsBarred(const Decision &decision, const Strategy &choice) {
  return std::ranges::any_of(choice.splits, [&](auto &split) {
    return has(decision.barred, split.first) ||
           has(decision.slots, split.first);
  });
}

bool allows(const PriceList &prices, const Decision &decision,
            const Strategy &choice) {
  return !splitsBarred(decision, choice) &&
         std::ranges::all_of(decision.ops, [&](int index) {
           const Op &op = prices.program.ops[index];
           return op.rule.allows(prices.strategyOf(op, choice));
         });
}

Axes unusedAxes(const PriceList &prices, const Strategy &choice) {
  Axes unused = join({{kTensorAxis, 1, prices.layout.tp}});
  for (const auto &[factor, axes] : choice.splits)
    unused = without(unused, axes);
  return unused;
}

namespace {

/// The factor that `sp=on` splits: the sequence, or else the rows.
char tokenFactorOf(const Decision &decision) {
  if (decision.weightOp >= 0 || !decision.slots.empty())
    return 0;
  char sequence = decision.tagged[Sequence];
  if (sequence && !has(decision.barred, sequence))
    return sequence;
  return decision.sequence.empty() ? decision.tagged[Batch] : 0;
}

/// The choices that treat the tensor axis as one line of devices.
std::vector<Strategy> listSplits(const PriceList &prices,
                                 const Decision &decision) {
  int64_t tp = prices.layout.tp;
  std::vector<Strategy> splits(1);
  if (tp == 1 || decision.isOutput)
    return splits;
  Axes all = {{kTensorAxis, 1, tp}};
  char tokens = prices.layout.sp ? tokenFactorOf(decision) : 0;
  // So the devices that share out a table can be replicas of what follows it.
  if (prices.layout.scheme == Scheme::Auto && prices.program.sequence == 0)
    tokens = decision.tagged[Batch];
  if (tokens)
    splits.push_back({{{tokens, all}}, {}});

  // The batch and the sequence have layout keys of their own, but a parameter
  // that mixes positions has nothing else to split.
  std::vector<Factor> factors;
  std::ranges::copy_if(
      decision.factors, std::back_inserter(factors), [&](const Factor &factor) {
        return factor.kind != FactorKind::Whole && factor.size > 1 &&
               !has(decision.reserved, factor.name) &&
               factor.name != decision.tagged[Batch] &&
               (!has(decision.sequence, factor.name) || decision.isWeight ||
                has(decision.columns + decision.rows, factor.name));
      });
  for (const Factor &factor : factors)
    splits.push_back({{{factor.name, all}}, {}});

  // A factor that the axis does not divide can take the part of it that does,
  // as two key heads take half of four devices.
  for (const Factor &factor : factors) {
    int64_t part = std::gcd(factor.size, tp);
    if (part == 1 || part == tp)
      continue;
    Axes major = {{kTensorAxis, 1, part}},
         minor = {{kTensorAxis, part, tp / part}};
    splits.push_back({{{factor.name, major}}, {}});
    for (const Factor &other : factors)
      if (other.name != factor.name)
        splits.push_back({{{factor.name, major}, {other.name, minor}}, {}});
  }
  return splits;
}

/// Whether a choice takes only `factors`, and takes all devices unless there is
/// nothing more to split: with fewer key heads than devices, each head's
/// weights are copied.
bool splitsFully(const PriceList &prices, const Decision &decision,
                 const Strategy &choice, const std::string &factors) {
  if (!std::ranges::all_of(choice.splits, [&](auto &entry) {
        return has(factors, entry.first);
      }))
    return false;
  auto isExhausted = [&](const Factor &factor) {
    return !has(factors, factor.name) ||
           has(decision.wholeElsewhere, factor.name) ||
           factor.size == sizeOf(choice.axesOf(factor.name));
  };
  return unusedAxes(prices, choice).empty() ||
         (!choice.splits.empty() && factors.size() > 1 &&
          std::ranges::all_of(decision.factors, isExhausted));
}

/// Keeps the choices that pass `test`, if any do.
template <typename Test>
void prefer(std::vector<Strategy> &choices, Test test) {
  if (std::ranges::any_of(choices, test))
    std::erase_if(choices, std::not_fn(test));
}

void keepToLayout(const PriceList &prices, const Decision &decision,
                  bool isRelaxed, std::vector<Strategy> &choices) {
  if (prices.layout.scheme == Scheme::OneD && decision.weightOp >= 0) {
    prefer(choices, [&](const Strategy &choice) {
      return splitsFully(prices, decision, choice, decision.columns) ||
             splitsFully(prices, decision, choice, decision.rows);
    });
    prefer(choices, [&](const Strategy &choice) {
      return std::ranges::none_of(choice.splits, [&](auto &split) {
        return has(decision.wholeElsewhere, split.first);
      });
    });
  }
  // Under `sp`, only a value on its way into GEMMs is whole on every device.
  if (prices.layout.sp && !isRelaxed && tokenFactorOf(decision) &&
      isActivation(decision) &&
      !std::ranges::count(decision.factors, FactorKind::Whole, &Factor::kind))
    prefer(choices, [](auto &choice) { return !choice.splits.empty(); });
}

/// A sum may instead stay partial over what it does not split.
void addPartialSums(const PriceList &prices, const Decision &decision,
                    std::vector<Strategy> &choices) {
  if (std::ranges::none_of(decision.ops, [&](int op) {
        return prices.program.ops[op].takesPartial;
      }))
    return;
  for (size_t i = 0, count = choices.size(); i < count; ++i)
    if (Axes unused = unusedAxes(prices, choices[i]); !unused.empty())
      choices.push_back({choices[i].splits, unused});
}

} // namespace

Choices listChoices(const PriceList &prices, Catalog &catalog, bool isRelaxed) {
  const Program &program = prices.program;
  bool isPinned = prices.layout.tp > 1 && !program.mesh.empty();
  bool isGrid = prices.layout.tp > 1 && hasGrid(prices.layout.scheme);
  Choices all(program.decisions.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const Decision &decision = program.decisions[i];
    all[i] = isGrid ? std::vector<Strategy>(1) : listSplits(prices, decision);
    std::erase_if(all[i], [&](const Strategy &choice) {
      return splitsBarred(decision, choice) ||
             !catalog.cut(static_cast<int>(i), choice).isAllowed;
    });
  }
  if (isPinned || isGrid)
    propagate(prices, all);
  for (size_t i = 0; i < all.size(); ++i) {
    const Decision &decision = program.decisions[i];
    keepToLayout(prices, decision, isRelaxed, all[i]);
    if (!isPinned || !decision.pin)
      addPartialSums(prices, decision, all[i]);
  }
  return all;
}

} // namespace kerf::planner
