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
  Tracer(Catalog &catalog, const Cutting &cuts)
      : catalog(catalog), program(catalog.prices.program),
        framework(program.framework), cuts(cuts), held(program.tensors.size()) {
  }

  Trace run(const Routine &routine) && {
    trace.steps.reserve(2 * routine.ops.size());
    trace.values.reserve(4 * routine.ops.size());
    for (int op : routine.ops)
      visit(op);
    for (int tensor : routine.results)
      trace.results.push_back(held[tensor].value);
    for (int tensor : routine.gradients)
      trace.gradients.push_back(held[tensor].value);
    return std::move(trace);
  }

private:
  struct Held {
    const Form *form = nullptr;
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

  Held fetch(int id, const Form *wanted, int user) {
    Held &source = held[id];
    if (!source.form)
      source = {wanted,
                addValue({program.tensors[id].role == Tensor::Role::External
                              ? Kind::Parameter
                              : Kind::Stored,
                          wanted->bytes, user, true, false, wanted})};
    if (source.form == wanted)
      return source;
    auto [copy, isNew] = resharded.try_emplace({id, wanted}, source);
    if (isNew)
      for (const Route::Move &move : catalog.route(source.form, wanted).moves)
        copy->second = {wanted, addMove(move, copy->second)};
    return copy->second;
  }

  int addMove(const Route::Move &move, const Held &source) {
    const ReshardPrice &price = move.price;
    int value = addValue({Kind::Stored, price.resultBytes});
    Step &step = trace.steps.emplace_back(
        Step{phase, price, {source.value}, {value}, {price.scratchBytes}});
    if (source.isFused)
      step.scratchBytes.push_back(trace.values[source.value].bytes);
    step.move = &move;
    step.isGather = move.kind == ReshardStep::Kind::AllGather;
    step.mayOverwrite = move.kind == ReshardStep::Kind::AllReduce;
    step.isCostly = move.communicates && !step.isGather;
    step.hostSeconds =
        move.communicates ? framework.kernels.collectiveHostSeconds : 0;
    step.discountSeconds = price.hiddenSeconds;
    step.hideableSeconds = (price.communicationSeconds + price.hiddenSeconds) *
                           (1 - catalog.prices.cluster.device.overlapSlowdown);
    step.isOverlapped =
        move.overlapsBothPasses || (framework.overlap.backward &&
                                    phase == Phase::Backward && !step.isGather);
    return value;
  }

  void visit(int index) {
    const Op &op = program.ops[index];
    const CutOp &cut = catalog.opOf(index, cuts);
    phase = op.backward ? Phase::Backward : Phase::Forward;
    Step step{phase, cut.price, {}, {}, {}};
    step.op = index;
    step.isCostly = op.isCostly;
    step.isProduct = op.backward &&
                     (op.kind == Op::Kind::Gemm || op.kind == Op::Kind::Lookup);
    step.hostSeconds = op.launches * framework.kernels.hostSeconds;
    step.canHide = op.flopsPerPoint > 0;
    if (op.kind == Op::Kind::Accumulate)
      step.accumulatesFor = program.decisions[op.decision].ops.front();
    const auto &moves = cut.moves;

    bool readsFused = false;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      Held operand = fetch(op.operands[i], cut.operands[i], index);
      step.reads.push_back(operand.value);
      readsFused |= operand.isFused;
      bool isMasked = masks(op, i, operand);
      Held &source = held[op.operands[i]];
      bool isFree = source.masksItself && source.value == operand.value &&
                    program.ops[program.tensors[op.operands[i]].op].backward ==
                        op.backward;
      source.masksItself &= isMasked && isFree;
      int copies = op.copiesOperands + (isMasked && !isFree) +
                   (!moves.empty() && moves[i] ? 2 : 0);
      step.scratchBytes.append(copies, trace.values[operand.value].bytes);
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Tensor &tensor = program.tensors[op.results[i]];
      Held result{cut.results[i]};
      int64_t bytes = result.form->bytes;
      Kind kind = op.kind == Op::Kind::View ? Kind::View
                  : tensor.role == Tensor::Role::Fused && moves.empty()
                      ? Kind::Fused
                      : Kind::Stored;
      result.isFused = kind == Kind::View ? readsFused : kind == Kind::Fused;
      result.masksItself = op.kind == Op::Kind::Stream && !op.isCostly;
      result.value = addValue({kind, bytes});
      trace.values.back().isKept = op.kind == Op::Kind::Attention && i == 0;
      trace.values.back().form = result.form;
      step.writes.push_back(result.value);
      held[op.results[i]] = result;

      // A SUMMA has two products on their way, or else one sum in f32.
      if (!moves.empty() && moves[2])
        step.scratchBytes.append(2, bytes);
      else if (!moves.empty() && tensor.elementBytes < 4)
        step.sumBytes = bytes *= 2;
      if (op.copiesOperands)
        step.scratchBytes.push_back(bytes);
    }
    if (!op.spillFactors.empty())
      addSpill(op, cut.spilledElements, step);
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
        source.value == held[op.operands[operand]].value;
    if (op.kind == Op::Kind::Stream || isZeroAlready)
      return false;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      if (const std::string &names = op.rule.operands[operand][dim];
          source.form->sharding.isPadded(shape, dim) &&
          op.rule.find(names.front())->kind == FactorKind::Reduction)
        return true;
    return false;
  }

  Catalog &catalog;
  const Program &program;
  const Framework &framework;
  const Cutting &cuts;
  Trace trace;
  Phase phase = Phase::Forward;
  /// For each tensor.
  std::vector<Held> held;
  /// What each decision's forward op has spilt for its backward op.
  std::map<int, int> spilt;
  llvm::SmallDenseMap<std::pair<int, const Form *>, Held, 32> resharded;
};

class Replayer {
public:
  Replayer(Trace &trace, Recompute recompute, const Framework &framework)
      : trace(trace), recompute(recompute), framework(framework),
        original(std::move(trace.steps)), makers(trace.values.size()),
        copies(trace.values.size(), -1) {
    trace.steps.clear();
    trace.steps.reserve(2 * original.size());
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

Trace traceRoutine(Catalog &catalog, const Routine &routine,
                   const Cutting &cuts) {
  return Tracer(catalog, cuts).run(routine);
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
  auto any = [](const auto &values, const std::vector<bool> &is) {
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
    if (step.isChunked ||
        (step.accumulatesFor < 0 && !any(step.reads, isLate) &&
         (!step.isProduct || any(step.writes, isNeeded))))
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
  std::ranges::stable_partition(trace.steps, [](const Step &step) {
    return step.phase != Phase::Weights;
  });
}

} // namespace kerf::planner
