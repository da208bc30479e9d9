#include "passes/planner/cost/Trace.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kerf::planner {
namespace {

using Kind = Trace::Value::Kind;
using Step = Trace::Step;

class Tracer {
public:
  Tracer(const PriceList &prices, const std::vector<Strategy> &strategies)
      : prices(prices), program(prices.program), framework(program.framework),
        strategies(strategies) {}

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
    /// Whether its kernel can zero its padding too: no op has read it yet, or
    /// the first that did asked for that.
    bool masksItself = false;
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
        step.isGather = move.kind == ReshardStep::Kind::AllGather;
        step.mayOverwrite = move.kind == ReshardStep::Kind::AllReduce;
        step.isCostly = move.communicates() && !step.isGather;
        step.hostSeconds =
            move.communicates() ? framework.kernels.collectiveHostSeconds : 0;
        step.discountSeconds = price.hiddenSeconds;
        step.hideableSeconds =
            (price.communicationSeconds + price.hiddenSeconds) *
            (1 - prices.cluster.device.overlapSlowdown);
        step.isOverlapped = prices.overlapsBothPasses(move) ||
                            (framework.overlap.backward &&
                             phase == Phase::Backward && !step.isGather);
        trace.steps.push_back(std::move(step));
        now = {move.result, value};
      }
    return now;
  }

  void visit(int index) {
    const Op &op = program.ops[index];
    const Strategy &strategy = strategies[index];
    phase = op.backward ? Phase::Backward : Phase::Forward;
    Step step{phase, prices.priceOf(op, strategy), {}, {}, {}};
    step.isCostly = op.isCostly;
    step.isProduct = op.backward &&
                     (op.kind == Op::Kind::Gemm || op.kind == Op::Kind::Lookup);
    step.hostSeconds = op.launches * framework.kernels.hostSeconds;
    step.canHide = op.flopsPerPoint > 0;
    if (op.kind == Op::Kind::Accumulate)
      step.accumulatesFor = program.decisions[op.decision].ops.front();
    std::vector<Axes> moves = op.rule.steppedAxes(strategy);

    bool readsFused = false;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Held &operand =
          fetch(op.operands[i], op.rule.operandSharding(strategy, i), index);
      step.reads.push_back(operand.value);
      readsFused |= operand.isFused;
      bool isMasked = masks(op, i, operand);
      Held &source = held.at(op.operands[i]);
      bool isFree = source.masksItself && source.value == operand.value &&
                    program.ops[program.tensors[op.operands[i]].op].backward ==
                        op.backward;
      source.masksItself &= isMasked && isFree;
      int copies = op.copiesOperands + (isMasked && !isFree) +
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
      result.masksItself = op.kind == Op::Kind::Stream && !op.isCostly;
      result.value = addValue({kind, bytes});
      trace.values.back().isKept = op.kind == Op::Kind::Attention && i == 0;
      step.writes.push_back(result.value);
      held[op.results[i]] = std::move(result);

      // A SUMMA has two products on their way, or else one sum in f32.
      if (!moves.empty() && !moves[2].empty())
        step.scratchBytes.insert(step.scratchBytes.end(), 2, bytes);
      else if (!moves.empty() && tensor.elementBytes < 4)
        step.sumBytes = bytes *= 2;
      if (op.copiesOperands)
        step.scratchBytes.push_back(bytes);
    }
    if (!op.spillFactors.empty())
      addSpill(op, PriceList::spilledElements(op, strategy), step);
    trace.steps.push_back(std::move(step));
  }

  void addSpill(const Op &op, double elements, Step &step) {
    step.scratchBytes.push_back(std::llround(elements * op.spill.scratchBytes));
    if (!op.backward)
      step.writes.push_back(
          spilt[op.decision] = addValue(
              {Kind::Stored, std::llround(elements * op.spill.savedBytes)}));
    else if (auto saved = spilt.find(op.decision); saved != spilt.end())
      step.reads.push_back(saved->second);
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
  const Framework &framework;
  const std::vector<Strategy> &strategies;
  Trace trace;
  Phase phase = Phase::Forward;
  std::map<int, Held> held;
  /// What each decision's forward op has spilt for its backward op.
  std::map<int, int> spilt;
  std::map<std::pair<int, Sharding>, Held> resharded;
};

class Replayer {
public:
  Replayer(Trace &trace, Recompute recompute, const Framework &framework)
      : trace(trace), recompute(recompute), framework(framework),
        original(std::move(trace.steps)), makers(trace.values.size()),
        copies(trace.values.size(), -1) {
    trace.steps.clear();
  }

  void run() && {
    bool isWholeDue =
        recompute == Recompute::Full && framework.saving.repeatsAll;
    for (const Step &step : original) {
      if (step.phase == Phase::Forward) {
        trace.steps.push_back(step);
        for (int value : step.writes)
          if (isRepeated(step, value))
            makers[value] = &step;
        continue;
      }
      if (std::exchange(isWholeDue, false))
        for (int value : trace.results)
          again(value);
      add(step);
    }
  }

private:
  bool isRepeated(const Step &step, int value) const {
    if (recompute == Recompute::Full ||
        (step.isGather && framework.saving.regathers))
      return true;
    // A view follows the value that it shows.
    if (trace.values[value].kind == Kind::View && makers[step.reads.front()])
      return true;
    if (framework.saving.repeatsAttention && step.price.sentBytes > 0)
      return false;
    return recompute == Recompute::Selective && !step.isCostly &&
           !trace.values[value].isKept;
  }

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
      step.isOverlapped |= framework.overlap.backward && step.isGather &&
                           recompute != Recompute::Full;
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
  const Framework &framework;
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

void replayForward(Trace &trace, Recompute recompute,
                   const Framework &framework) {
  if (recompute != Recompute::None || framework.saving.regathers)
    Replayer(trace, recompute, framework).run();
}

void reduceInPlace(Trace &trace) {
  std::vector<int> readers(trace.values.size());
  for (const Step &step : trace.steps)
    for (int value : step.reads)
      ++readers[value];
  for (const std::vector<int> *returned : {&trace.results, &trace.gradients})
    for (int value : *returned)
      ++readers[value];
  std::vector<Phase> born(trace.values.size());
  for (Step &step : trace.steps) {
    for (int value : step.writes)
      born[value] = step.phase;
    if (!step.mayOverwrite)
      continue;
    int read = step.reads.front();
    const Trace::Value &source = trace.values[read];
    if (readers[read] > 1 || source.isArgument || born[read] != step.phase)
      continue;
    if (source.kind == Kind::Stored)
      trace.values[step.writes.front()].kind = Kind::View;
    else if (source.kind == Kind::Fused)
      step.scratchBytes.resize(1);
  }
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
