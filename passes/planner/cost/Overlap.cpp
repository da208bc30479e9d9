#include "passes/planner/cost/Overlap.h"
#include "passes/lower/RowCut.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace kerf::planner {
namespace {

using Kind = Trace::Value::Kind;
using Step = Trace::Step;

/// A GEMM whose result, and one of whose operands, are row after row.
struct Rows {
  size_t operand = 0;
  std::string factors;
  int64_t count = 1;
};

std::optional<Rows> rowsOf(const FactorRule &rule, const Strategy &strategy) {
  auto factorsOf = [&](const TensorFactors &dims) {
    std::string factors;
    for (const std::string &dim : dims)
      for (char factor : dim)
        if (rule.localSize(strategy, factor) > 1)
          factors += factor;
    return factors;
  };
  std::string result = factorsOf(rule.results[0]);
  std::array operands = {factorsOf(rule.operands[0]),
                         factorsOf(rule.operands[1])};
  if (result.empty())
    return std::nullopt;
  Rows rows{llvm::is_contained(operands[1], result.front()), {}};
  for (char factor : result) {
    if (!llvm::is_contained(operands[rows.operand], factor))
      continue;
    if (llvm::is_contained(operands[1 - rows.operand], factor))
      return std::nullopt;
    rows.factors += factor;
    rows.count *= rule.localSize(strategy, factor);
  }
  return operands[rows.operand].starts_with(rows.factors) ? std::optional(rows)
                                                          : std::nullopt;
}

/// Keeps what `other` needs for as long as `step` runs.
void holdDuring(Step &step, const Step &other) {
  step.reads.append(other.reads);
  step.scratchBytes.append(other.scratchBytes);
}

class Overlapper {
public:
  Overlapper(Trace &trace, Catalog &catalog, const Cutting &cuts, int64_t most)
      : steps(trace.steps), values(trace.values), catalog(catalog),
        prices(catalog.prices), cuts(cuts), most(most), bases(values.size()) {
    std::iota(bases.begin(), bases.end(), 0);
    for (const Step &step : steps)
      if (is(step, Op::Kind::View))
        for (int value : step.writes)
          bases[value] = bases[step.reads.front()];
  }

  double run() && {
    for (; at < steps.size(); ++at) {
      const Step &step = steps[at];
      if (step.phase != steps[first].phase)
        first = at;
      if (!isFence(step))
        continue;
      if (step.move && step.move->price.tensorSeconds > 0 && !step.isChunked &&
          !runBesideGradient() && most > 1)
        runInPieces();
      first = std::min(at + 1, steps.size() - 1);
    }
    return savedSeconds;
  }

private:
  bool is(const Step &step, Op::Kind kind) const {
    return step.op >= 0 && prices.program.ops[step.op].kind == kind;
  }

  /// No GEMM is moved past a collective, or into or out of a call.
  bool isFence(const Step &step) const {
    return step.isChunked || (step.move && step.move->communicates) ||
           (is(step, Op::Kind::Gemm) &&
            !catalog.opOf(step.op, cuts).moves.empty());
  }

  bool isPlainGemm(const Step &step) const {
    return is(step, Op::Kind::Gemm) && !isFence(step) &&
           prices.program.decisions[prices.program.ops[step.op].decision]
               .slots.empty();
  }

  bool accumulates(const Step &gemm) const {
    return values[gemm.writes.front()].kind == Kind::Fused;
  }

  bool isCommand(const Step &step) const {
    return !is(step, Op::Kind::View) &&
           !(is(step, Op::Kind::Stream) &&
             values[step.writes.front()].kind == Kind::Fused);
  }

  /// What a collective costs that runs beside a GEMM.
  double exposedSeconds(double seconds, double gemmSeconds) const {
    return std::max(prices.cluster.device.overlapSlowdown * seconds,
                    seconds - gemmSeconds);
  }

  void reprice(double &seconds, double now) {
    savedSeconds += std::exchange(seconds, now) - now;
  }

  bool runBesideGradient() {
    for (size_t gemm = at; gemm-- > first;) {
      if (!isPlainGemm(steps[gemm]) || !accumulates(steps[gemm]))
        continue;
      // The steps that stand for its adding go with it.
      auto isItsOwn = [&,
                       product = steps[gemm].writes.front()](const Step &step) {
        return llvm::is_contained(step.writes, product) ||
               (!step.reads.empty() && bases[step.reads.front()] == product);
      };
      auto range = llvm::MutableArrayRef(steps).slice(gemm, at + 1 - gemm);
      if (llvm::any_of(range, [&](const Step &step) {
            return step.move && isItsOwn(step);
          }))
        continue;
      Step *moved = std::stable_partition(range.begin(), range.end(),
                                          std::not_fn(isItsOwn));
      Step &collective = moved[-1];
      holdDuring(*moved, collective);
      moved->reads.append(collective.writes);
      double &seconds = collective.price.communicationSeconds;
      reprice(seconds, exposedSeconds(seconds, moved->price.computeSeconds));
      return true;
    }
    return false;
  }

  /// The command after a gather, or before a sum, if that is a GEMM.
  std::optional<size_t> findPartner() const {
    size_t index = at;
    do {
      if (index == (steps[at].isGather ? steps.size() - 1 : first))
        return std::nullopt;
      index = steps[at].isGather ? index + 1 : index - 1;
    } while (!isCommand(steps[index]));
    const Step &step = steps[index];
    return step.phase == steps[at].phase && isPlainGemm(step) &&
                   !accumulates(step)
               ? std::optional(index)
               : std::nullopt;
  }

  void runInPieces() {
    std::optional<size_t> partner = findPartner();
    if (!partner)
      return;
    Step &collective = steps[at], &gemm = steps[*partner];
    const Route::Move &move = *collective.move;
    const Op &op = prices.program.ops[gemm.op];
    // A kernel that packs or masks would come between them.
    if (move.price.scratchBytes > 0 || op.copiesOperands ||
        (collective.isGather && !gemm.scratchBytes.empty()))
      return;
    Strategy strategy = prices.strategyOf(op, cuts[op.decision]->choice);
    std::optional<Rows> rows = rowsOf(op.rule, strategy);
    if (!rows || (collective.isGather
                      ? bases[gemm.reads[rows->operand]] != collective.writes[0]
                      : bases[collective.reads[0]] != gemm.writes[0]))
      return;
    const CutOp &whole = catalog.opOf(gemm.op, cuts);
    RowProblem problem{rows->count, whole.operands[rows->operand]->bytes,
                       values[gemm.writes[0]].bytes, move.axes,
                       move.kind != ReshardStep::Kind::AllReduce};
    RowCut cut = cutRows(problem, most);
    if (cut.pieces == 1)
      return;

    // No cut makes either of them quicker in all.
    auto pieces = real(cut.pieces);
    double multiplying =
        gemm.price.computeSeconds *
        std::max(pieceSeconds(op, std::move(strategy), *rows, cut) /
                     whole.price.seconds(),
                 1 / pieces);
    double travelling = std::max(
        pieceSeconds(move.kind, cut,
                     collective.isGather ? problem.aBytes : problem.cBytes),
        collective.price.communicationSeconds / pieces);
    reprice(gemm.price.computeSeconds, pieces * multiplying);
    reprice(collective.price.communicationSeconds,
            travelling +
                (pieces - 1) * exposedSeconds(travelling, multiplying));

    if (collective.isGather)
      holdDuring(gemm, collective);
    else if (values[collective.writes[0]].kind == Kind::Stored)
      holdDuring(collective, gemm);
    at = std::max(at, *partner);
  }

  /// Pieces are priced as if they were more micro-batches.
  double pieceSeconds(const Op &op, Strategy strategy, const Rows &rows,
                      const RowCut &cut) const {
    int64_t left = cut.pieces;
    for (char factor : rows.factors)
      if (int64_t parts = std::gcd(left, op.rule.localSize(strategy, factor));
          parts > 1) {
        strategy.splits[factor].push_back({kMicroAxis, 1, parts});
        left /= parts;
      }
    return prices.priceOf(op, strategy).seconds();
  }

  double pieceSeconds(ReshardStep::Kind kind, const RowCut &cut,
                      int64_t wholeBytes) const {
    int64_t bytes = wholeBytes / cut.pieces;
    return prices.collectivePrice(kind, cut.inner, bytes).seconds() +
           prices.broadcastSeconds(cut.outer, bytes / sizeOf(cut.inner));
  }

  std::vector<Step> &steps;
  const std::vector<Trace::Value> &values;
  Catalog &catalog;
  const PriceList &prices;
  const Cutting &cuts;
  int64_t most;
  /// For each value: itself, or what it is a view of.
  std::vector<int> bases;
  /// The step in hand, and the first since the last fence.
  size_t at = 0, first = 0;
  double savedSeconds = 0;
};

} // namespace

double overlapCollectives(Trace &trace, Catalog &catalog, const Cutting &cuts,
                          int64_t overlap) {
  return overlap > 0 ? Overlapper(trace, catalog, cuts, overlap).run() : 0;
}

double leastExposedShare(const Device &device, int64_t overlap, bool backward) {
  if (overlap == 0)
    return 1;
  // Only the backward pass has GEMMs to spare. Of the pieces, one is exposed.
  return device.overlapSlowdown +
         (backward ? 0 : (1 - device.overlapSlowdown) / real(overlap));
}

} // namespace kerf::planner
