#include "passes/planner/cost/Trace.h"

#include <algorithm>

namespace kerf::planner {
namespace {

using Kind = Trace::Value::Kind;
using Step = Trace::Step;

class Tracer {
public:
  Tracer(const PriceList &prices, const std::vector<Strategy> &strategies)
      : prices(prices), program(prices.program), strategies(strategies) {}

  Trace run(const Routine &routine) && {
    for (int op : routine.ops)
      visit(op);
    for (int tensor : routine.results)
      trace.results.push_back(held.at(tensor).value);
    for (int tensor : routine.gradients)
      trace.gradients.push_back(held.at(tensor).value);
    return std::move(trace);
  }

private:
  struct Held {
    Sharding sharding;
    int value = 0;
    /// Whether it is, or is a view of, a value that no buffer holds.
    bool isFused = false;
  };

  int addValue(const Trace::Value &value) {
    trace.values.push_back(value);
    return static_cast<int>(trace.values.size()) - 1;
  }

  const Held &fetch(int id, const Sharding &wanted, int user) {
    const Tensor &tensor = program.tensors[id];
    auto [source, isArgument] = held.try_emplace(id, Held{wanted});
    if (isArgument)
      source->second.value =
          addValue({tensor.role == Tensor::Role::External ? Kind::Parameter
                                                          : Kind::Stored,
                    PriceList::bytesOf(tensor, wanted), user, true});
    if (source->second.sharding == wanted)
      return source->second;

    auto [copy, isNew] = resharded.try_emplace({id, wanted}, source->second);
    Held &now = copy->second;
    if (isNew)
      for (const ReshardStep &move :
           reshard(tensor.shape, now.sharding, wanted)) {
        ReshardPrice price = prices.priceOf(tensor, now.sharding, move);
        int value = addValue({Kind::Stored, price.resultBytes});
        Step step{phase, price, {now.value}, {value}, {price.scratchBytes}};
        if (now.isFused)
          step.scratchBytes.push_back(trace.values[now.value].bytes);
        step.isCostly =
            move.communicates() && move.kind != ReshardStep::Kind::AllGather;
        trace.steps.push_back(std::move(step));
        now = {move.result, value};
      }
    return now;
  }

  void visit(int index) {
    const Op &op = program.ops[index];
    const Strategy &strategy = strategies[index];
    phase = op.backward ? Phase::Backward : Phase::Forward;
    Step step{phase, prices.priceOf(op, strategy), {}, {}, {}, op.isCostly};
    step.isProduct = op.backward &&
                     (op.kind == Op::Kind::Gemm || op.kind == Op::Kind::Lookup);
    if (op.kind == Op::Kind::Accumulate)
      step.accumulatesFor = program.decisions[op.decision].ops.front();
    std::vector<Axes> moves = op.rule.steppedAxes(strategy);

    bool readsFused = false;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Held &operand =
          fetch(op.operands[i], op.rule.operandSharding(strategy, i), index);
      step.reads.push_back(operand.value);
      readsFused |= operand.isFused;
      int copies = op.copiesOperands + masks(op, i, operand) +
                   (!moves.empty() && !moves[i].empty() ? 2 : 0);
      step.scratchBytes.insert(step.scratchBytes.end(), copies,
                               trace.values[operand.value].bytes);
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Tensor &tensor = program.tensors[op.results[i]];
      Held result{op.rule.resultSharding(strategy, i)};
      int64_t bytes = PriceList::bytesOf(tensor, result.sharding);
      Kind kind = op.kind == Op::Kind::View ? Kind::View
                  : tensor.role == Tensor::Role::Fused && moves.empty()
                      ? Kind::Fused
                      : Kind::Stored;
      result.isFused = kind == Kind::View ? readsFused : kind == Kind::Fused;
      result.value = addValue({kind, bytes});
      step.writes.push_back(result.value);
      held[op.results[i]] = std::move(result);

      // A SUMMA has two products on their way, or else one sum in f32.
      if (!moves.empty() && !moves[2].empty())
        step.scratchBytes.insert(step.scratchBytes.end(), 2, bytes);
      else if (!moves.empty() && tensor.elementBytes < 4)
        step.scratchBytes.push_back(bytes *= 2);
      if (op.copiesOperands)
        step.scratchBytes.push_back(bytes);
    }
    trace.steps.push_back(std::move(step));
  }

  /// Whether the padding of an operand is zeroed, into a copy, before it is
  /// summed.
  bool masks(const Op &op, size_t operand, const Held &source) const {
    const Shape &shape = program.tensors[op.operands[operand]].shape;
    bool isZeroAlready =
        program.tensors[op.operands[operand]].role == Tensor::Role::External &&
        source.value == held.at(op.operands[operand]).value;
    if (op.kind == Op::Kind::Stream || isZeroAlready)
      return false;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      if (const std::string &names = op.rule.operands[operand][dim];
          source.sharding.isPadded(shape, dim) &&
          op.rule.find(names.front())->kind == FactorKind::Reduction)
        return true;
    return false;
  }

  const PriceList &prices;
  const Program &program;
  const std::vector<Strategy> &strategies;
  Trace trace;
  Phase phase = Phase::Forward;
  std::map<int, Held> held;
  std::map<std::pair<int, Sharding>, Held> resharded;
};

class Replayer {
public:
  Replayer(Trace &trace, Recompute recompute)
      : trace(trace), recompute(recompute), original(std::move(trace.steps)),
        makers(trace.values.size()), copies(trace.values.size(), -1) {
    trace.steps.clear();
  }

  void run() && {
    for (const Step &step : original) {
      if (step.phase != Phase::Forward) {
        add(step);
        continue;
      }
      trace.steps.push_back(step);
      if (recompute == Recompute::Full || !step.isCostly)
        for (int value : step.writes)
          makers[value] = &step;
    }
  }

private:
  void add(Step step) {
    for (int &value : step.reads)
      value = again(value);
    trace.steps.push_back(std::move(step));
  }

  int again(int value) {
    if (!makers[value])
      return value;
    if (copies[value] < 0) {
      Step step = *makers[value];
      step.phase = Phase::Backward;
      for (int &written : step.writes) {
        trace.values.push_back(trace.values[written]);
        written = copies[written] = static_cast<int>(trace.values.size()) - 1;
      }
      add(std::move(step));
    }
    return copies[value];
  }

  Trace &trace;
  Recompute recompute;
  std::vector<Step> original;
  /// For the values that are not saved.
  std::vector<const Step *> makers;
  std::vector<int> copies;
};

} // namespace

Trace traceRoutine(const PriceList &prices, const Routine &routine,
                   const std::vector<Strategy> &strategies) {
  return Tracer(prices, strategies).run(routine);
}

void replayForward(Trace &trace, Recompute recompute) {
  if (recompute != Recompute::None)
    Replayer(trace, recompute).run();
}

void deferWeightGradients(Trace &trace) {
  std::vector<bool> isNeeded(trace.values.size()), isLate = isNeeded;
  auto any = [](const std::vector<int> &values, const std::vector<bool> &is) {
    return std::ranges::any_of(values, [&](int value) { return is[value]; });
  };
  for (int value : trace.gradients)
    isNeeded[value] = true;
  for (auto step = trace.steps.rbegin(); step != trace.steps.rend(); ++step)
    if (any(step->writes, isNeeded))
      for (int value : step->reads)
        isNeeded[value] = true;

  std::vector<const Step *> makers(trace.values.size());
  for (Step &step : trace.steps) {
    for (int value : step.writes)
      makers[value] = &step;
    if (step.accumulatesFor < 0 && !any(step.reads, isLate) &&
        (!step.isProduct || any(step.writes, isNeeded)))
      continue;
    step.phase = Phase::Weights;
    for (int value : step.writes)
      isLate[value] = true;
    // No kernel spans two phases.
    for (int value : step.reads) {
      while (trace.values[value].kind == Kind::View)
        value = makers[value]->reads.front();
      if (trace.values[value].kind == Kind::Fused &&
          makers[value]->phase == Phase::Backward)
        trace.values[value].kind = Kind::Stored;
    }
  }
  std::ranges::stable_sort(trace.steps, {}, &Step::phase);
}

} // namespace kerf::planner
