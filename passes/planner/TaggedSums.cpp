#include "passes/planner/TaggedSums.h"

#include <algorithm>

namespace kerf::planner {

ByTag<Axes> taggedAxesOf(const Program &program, const Layout &layout) {
  return {join(layout.expertAxes(),
               {{kDataAxis, 1, layout.dp / layout.ep},
                {kMicroAxis, 1, program.batch / (layout.dp * layout.micro)}}),
          join({{kContextAxis, 1, layout.cp}})};
}

static Strategy splitTags(const Program &program, const Op &op,
                          const Strategy &choice,
                          const ByTag<Axes> &taggedAxes) {
  Strategy strategy;
  const ByTag<char> &tagged = program.decisions[op.decision].tagged;
  for (const Factor &factor : op.rule.factors) {
    const Axes &chosen = choice.axesOf(factor.name);
    if (chosen.empty() && !std::ranges::count(tagged, factor.name))
      continue;
    Axes axes = chosen;
    if (usesAxis(axes, kStepAxis))
      strategy.grid = choice.grid;
    for (Tag tag : {Sequence, Batch})
      if (factor.name == tagged[tag])
        axes = join(taggedAxes[tag], axes);
    if (!axes.empty())
      strategy.splits[factor.name] = std::move(axes);
  }
  if (op.takesPartial)
    strategy.partial = choice.partial;
  for (Tag tag : {Batch, Sequence})
    if (op.sumGroups[tag] && !taggedAxes[tag].empty()) {
      strategy.partial = unite(taggedAxes[tag], strategy.partial);
      strategy.linearGroup = *op.sumGroups[tag];
    }
  return strategy;
}

Strategy strategyOf(const Program &program, const Op &op,
                    const Strategy &choice, const ByTag<Axes> &taggedAxes) {
  char banked = program.decisions[op.decision].banked;
  const Axes &batch = taggedAxes[Batch];
  if (!banked || program.ep == 1 || batch.empty())
    return splitTags(program, op, choice, taggedAxes);
  Strategy strategy =
      splitTags(program, op, choice,
                {Axes(batch.begin() + 1, batch.end()), taggedAxes[Sequence]});
  if (op.rule.find(banked))
    strategy.splits[banked] = {batch.front()};
  return strategy;
}

/// A parameter is never split by `cp`, whose devices add up its gradient.
static char findContextFactor(const Program &program,
                              const Decision &decision) {
  for (char name : decision.isWeight ? "" : decision.sequence) {
    Strategy strategy{{{name, {{kContextAxis, 1, 2}}}}, {}};
    if (std::ranges::all_of(decision.ops, [&](int index) {
          const FactorRule &rule = program.ops[index].rule;
          return rule.allows(strategy) &&
                 (!rule.positions || rule.positions->factor != name);
        }))
      return name;
  }
  return 0;
}

static void followSum(const Program &program, Op &op, Tag tag,
                      std::vector<bool> &isSum) {
  const Decision &decision = program.decisions[op.decision];
  std::optional<int> &found = op.sumGroups[tag];
  found.reset();
  if (op.kind == Op::Kind::Accumulate) {
    found = 0;
  } else if (!op.rule.find(decision.tagged[tag]) && !decision.isOutput) {
    // Both tags' sums must pass through one group.
    for (int group = 0; group < std::ssize(op.rule.linear) && !found; ++group)
      if (op.sumGroups[Batch].value_or(group) == group &&
          std::ranges::any_of(op.rule.linear[group],
                              [&](int i) { return isSum[op.operands[i]]; }))
        found = group;
  }
  ByTag<Axes> anyAxis;
  anyAxis[tag] = {{kDataAxis, 1, 2}, {kMicroAxis, 1, 2}};
  Strategy strategy = strategyOf(program, op, {}, anyAxis);
  for (size_t i = 0; i < op.results.size(); ++i)
    isSum[op.results[i]] = !op.rule.resultSharding(strategy, i).partial.empty();
}

void findTaggedSums(Program &program) {
  for (Decision &decision : program.decisions) {
    // Rows that attend to each other need the whole batch.
    if (decision.barred.find(decision.tagged[Batch]) != std::string::npos)
      decision.tagged[Batch] = 0;
    decision.tagged[Sequence] = findContextFactor(program, decision);
  }
  for (Tag tag : {Batch, Sequence}) {
    std::vector<bool> isSum(program.tensors.size());
    for (bool changed = true; changed;) {
      for (Op &op : program.ops)
        followSum(program, op, tag, isSum);
      changed = false;
      for (const Transfer &transfer : program.transfers)
        if (int argument = program.ops[transfer.op].operands[transfer.operand];
            isSum[transfer.tensor] && !isSum[argument])
          changed = isSum[argument] = true;
    }
  }
}

} // namespace kerf::planner
