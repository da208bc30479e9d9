#include "passes/planner/cost/Joins.h"
#include "passes/planner/cost/Trace.h"
#include "passes/state/BucketLayout.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <numeric>

namespace kerf::planner {
namespace {

class JoinRule {
public:
  JoinRule(const Program &program, ChoiceOf choiceOf, ShardingOf shardingOf)
      : program(program), choiceOf(choiceOf), shardingOf(shardingOf) {}

  bool allows(const Projection &one) const {
    const Op &product = program.ops[one.product];
    if (!choiceOf(product.decision).grid.empty())
      return false;
    for (auto [op, operand] : one.edges) {
      const Tensor &tensor = program.tensors[program.ops[op].operands[operand]];
      const Sharding &wanted = shardingOf(op, operand, false);
      if (!isSame(shardingOf(tensor.op, tensor.result, true), wanted) ||
          isPadded(tensor, wanted))
        return false;
    }
    // A GEMM or attention must be able to start at each one's first element.
    const Decision &decision = program.decisions[product.decision];
    const Tensor &result = program.tensors[product.results.front()];
    int64_t columns = 1, depth = 1;
    for (char name : decision.columns)
      columns *= product.rule.localSize(choiceOf(product.decision), name);
    for (char name : decision.rows)
      depth *= product.rule.localSize(choiceOf(product.decision), name);
    return columns * depth % kBucketAlignment == 0 &&
           columns * result.elementBytes % format::kStrideAlignment == 0;
  }

  /// Whether they read one copy of their input, give terms of one sum, and have
  /// their parameters in one bucket. Their biases may share one of its rows,
  /// which the same devices must then have copies of.
  bool areAlike(const Projection &one, const Projection &other) const {
    return isSame(inputOf(one), inputOf(other)) &&
           (one.sum < 0 || isSame(shardingOf(one.inputGradient, 0, true),
                                  shardingOf(other.inputGradient, 0, true))) &&
           (one.bias < 0 || axesOfBias(one) == axesOfBias(other)) &&
           std::ranges::equal(one.entries, other.entries, [&](int a, int b) {
             return choiceOf(program.ops[a].decision).partial ==
                    choiceOf(program.ops[b].decision).partial;
           });
  }

private:
  static bool isSame(const Sharding &one, const Sharding &other) {
    return &one == &other || one == other;
  }

  static bool isPadded(const Tensor &tensor, const Sharding &sharding) {
    for (size_t dim = 0; dim < tensor.shape.size(); ++dim)
      if (sharding.isPadded(tensor.shape, dim))
        return true;
    return false;
  }

  Axes axesOfBias(const Projection &one) const {
    Axes axes;
    for (const Axes &some : shardingOf(one.entries.back(), 0, true).dims)
      axes = unite(axes, some);
    return axes;
  }

  const Sharding &inputOf(const Projection &one) const {
    const Decision &decision =
        program.decisions[program.ops[one.product].decision];
    return shardingOf(one.product, 1 - decision.weightOperand, false);
  }

  const Program &program;
  ChoiceOf choiceOf;
  ShardingOf shardingOf;
};

using Kind = Trace::Value::Kind;
using Step = Trace::Step;
using Steps = llvm::SmallVector<Step *, 4>;

/// Values come to share a buffer by taking one name.
class BufferJoiner {
public:
  BufferJoiner(Trace &trace, const PriceList &prices)
      : trace(trace), prices(prices), names(trace.values.size()),
        isReadLater(trace.values.size()) {
    std::iota(names.begin(), names.end(), 0);
    sources = names;
    for (const Step &step : trace.steps)
      if (step.writes.size() == 1 &&
          trace.values[step.writes.front()].kind == Kind::View)
        sources[step.writes.front()] = sources[step.reads.front()];
      else if (step.phase != Phase::Forward)
        for (int value : step.reads)
          isReadLater[sources[value]] = true;
  }

  void join(const Join &join) {
    for (Phase phase : {Phase::Forward, Phase::Backward})
      joinProducts(stepsOf(join, &Projection::product, phase),
                   stepsOf(join, &Projection::bias, phase));

    Steps inputs = stepsOf(join, &Projection::inputGradient, Phase::Backward),
          weights = stepsOf(join, &Projection::weightGradient, Phase::Backward);
    llvm::SmallVector<int, 4> gradients;
    for (const Step *step : inputs.empty() ? weights : inputs)
      gradients.push_back(sources[step->reads.front()]);
    if (!gradients.empty())
      unite(gradients);
    if (inputs.empty())
      return;
    Step *last = std::ranges::max(inputs);
    if (Step *sum = find(join.front()->sum, Phase::Backward);
        sum && sum->reads.size() == inputs.size()) {
      sum->reads.clear();
      inputs.push_back(sum);
    }
    for (const Step *step : inputs)
      names[step->writes.front()] = last->writes.front();
    absorb(*last, inputs);
  }

  void finish() && {
    auto rename = [&](auto &values) {
      for (int &value : values)
        value = names[value];
    };
    std::vector<Step> steps;
    steps.reserve(trace.steps.size());
    for (Step &step : trace.steps) {
      const Step *place = &step;
      if (llvm::is_contained(absorbed, place))
        continue;
      rename(step.reads);
      rename(step.writes);
      steps.push_back(std::move(step));
      for (auto &[maker, copy] : copies)
        if (maker == place)
          steps.push_back(std::move(copy));
    }
    trace.steps = std::move(steps);
    rename(trace.gradients);
  }

private:
  Step *find(int op, Phase phase) {
    auto found = std::ranges::find_if(trace.steps, [&](const Step &step) {
      return step.op == op && step.phase == phase;
    });
    return op < 0 || found == trace.steps.end() ? nullptr : &*found;
  }

  /// None, unless each member has one.
  Steps stepsOf(const Join &join, int Projection::*op, Phase phase) {
    Steps steps;
    for (const Projection *member : join)
      if (!steps.emplace_back(find(member->*op, phase)))
        return {};
    return steps;
  }

  bool isSaved(const Step *step) const {
    return step->phase == Phase::Forward && isReadLater[step->writes.front()];
  }

  void joinProducts(const Steps &products, const Steps &biases) {
    if (products.empty() || biases.empty() || isSaved(products.front())) {
      joinSteps(products);
      joinSteps(biases);
      return;
    }
    for (size_t i = 0; i < products.size(); ++i) {
      llvm::erase(biases[i]->reads, products[i]->writes.front());
      products[i]->writes = biases[i]->writes;
      absorb(*products[i], biases[i]);
    }
    joinSteps(products);
  }

  /// The first makes all the results. One that is saved without all the others
  /// is copied out.
  void joinSteps(const Steps &steps) {
    if (steps.empty())
      return;
    llvm::SmallVector<int, 4> parts;
    for (const Step *step : steps)
      parts.push_back(step->writes.front());
    int whole = unite(parts);
    Step *first = std::ranges::min(steps);
    if (!std::ranges::all_of(steps, [&](Step *step) { return isSaved(step); }))
      for (auto [step, part] : llvm::zip(steps, parts)) {
        if (!isSaved(step))
          continue;
        names[part] = part;
        Step copy{Phase::Forward,
                  prices.streamPrice(2 * trace.values[part].bytes),
                  {whole},
                  {part},
                  {}};
        copy.op = step->op;
        copies.emplace_back(first, std::move(copy));
      }
    first->writes = {whole};
    absorb(*first, steps);
  }

  int unite(llvm::ArrayRef<int> parts) {
    Trace::Value whole;
    whole.form = trace.values[parts.front()].form;
    for (int part : parts) {
      whole.bytes += trace.values[part].bytes;
      names[part] = static_cast<int>(trace.values.size());
    }
    trace.values.push_back(whole);
    sources.push_back(static_cast<int>(names.size()));
    return names.emplace_back(sources.back());
  }

  void absorb(Step &into, llvm::ArrayRef<Step *> steps) {
    for (Step *step : steps) {
      if (step == &into)
        continue;
      into.price += step->price;
      // A view may be made only after the step that now reads it.
      for (int value : step->reads)
        if (std::ranges::none_of(into.reads, [&](int read) {
              return names[sources[read]] == names[sources[value]];
            }))
          into.reads.push_back(sources[value]);
      absorbed.push_back(step);
    }
  }

  Trace &trace;
  const PriceList &prices;
  /// For each value: the one that it has become, the one that it is a view of,
  /// and whether a later phase reads it.
  std::vector<int> names, sources;
  std::vector<bool> isReadLater;
  llvm::SmallVector<const Step *, 16> absorbed;
  /// Each follows the step that makes the whole.
  std::vector<std::pair<const Step *, Step>> copies;
};

} // namespace

llvm::SmallVector<Join, 2> findJoins(const Program &program,
                                     const Routine &routine, ChoiceOf choiceOf,
                                     ShardingOf shardingOf) {
  JoinRule rule(program, choiceOf, shardingOf);
  llvm::SmallVector<Join, 2> joins;
  for (const std::vector<Projection> &siblings : routine.siblings) {
    size_t first = joins.size();
    for (const Projection &one : siblings) {
      if (!rule.allows(one))
        continue;
      Join *alike = std::find_if(
          joins.begin() + first, joins.end(),
          [&](const Join &join) { return rule.areAlike(*join.front(), one); });
      (alike == joins.end() ? joins.emplace_back() : *alike).push_back(&one);
    }
  }
  llvm::erase_if(joins, [](const Join &join) { return join.size() < 2; });
  return joins;
}

void joinBuffers(Trace &trace, const Catalog &catalog, const Routine &routine,
                 const Cutting &cuts) {
  auto joins = findJoins(
      catalog.prices.program, routine,
      [&](int decision) -> const Strategy & { return cuts[decision]->choice; },
      [&](int op, int tensor, bool isResult) -> const Sharding & {
        const CutOp &cut = catalog.opOf(op, cuts);
        return (isResult ? cut.results[tensor] : cut.operands[tensor])
            ->sharding;
      });
  if (joins.empty())
    return;
  BufferJoiner joiner(trace, catalog.prices);
  for (const Join &join : joins)
    joiner.join(join);
  std::move(joiner).finish();
}

} // namespace kerf::planner
