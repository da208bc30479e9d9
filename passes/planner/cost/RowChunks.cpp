#include "passes/planner/cost/RowChunks.h"
#include "passes/planner/cost/BlockCost.h"
#include "runtime/format/Manifest.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cmath>

namespace kerf::planner {
namespace {

using Kind = Trace::Value::Kind;
using Step = Trace::Step;

/// Each chunk is a call in the executable.
constexpr int64_t kMostChunks = 64;

/// Every chunk reads the weight twice and adds to its f32 gradient. With so
/// many rows, its arithmetic takes several times as long as that traffic.
int64_t leastChunkRows(const Device &device) {
  constexpr double kRowsOverRidge = 5, kFewestRows = 512;
  return std::llround(
      std::max(kFewestRows, kRowsOverRidge * device.peakFlopsPerSecond /
                                device.memoryBytesPerSecond));
}

/// A device's rows of a tensor of the loop, or 0 if some are padding.
int64_t rowsOf(const Form &form, size_t dims) {
  const Shape &whole = form.tensor->shape;
  Shape local = form.sharding.localShape(whole);
  int64_t rows = 1;
  for (size_t dim = 0; dim < dims; ++dim)
    rows *= form.sharding.isPadded(whole, dim) ? 0 : local[dim];
  return rows;
}

int64_t rowsOf(const Catalog &catalog, const Cutting &cuts) {
  const Program &program = catalog.prices.program;
  int product = program.rowLoop.product;
  return rowsOf(*catalog.opOf(product, cuts).results[0],
                program.rowLoop.rowDims.at(program.ops[product].results[0]));
}

int64_t elementsIn(const Form *form) {
  return form->bytes / form->tensor->elementBytes;
}

class Chunker {
public:
  Chunker(Trace &trace, Catalog &catalog, const Cutting &cuts,
          int64_t chunkRows)
      : trace(trace), catalog(catalog), program(catalog.prices.program),
        loop(program.rowLoop), cuts(cuts), rows(rowsOf(catalog, cuts)),
        chunkRows(chunkRows), makers(trace.values.size(), -1),
        hasRows(trace.values.size()) {}

  void run() && {
    for (int index = 0; index < std::ssize(trace.steps); ++index)
      visit(index);
    Step calls{Phase::Backward, {}, {}, {}, {}};
    calls.isChunked = true;
    calls.reads = storeEdges();
    calls.scratchBytes = {takeFrame(calls.reads)};
    gather(std::move(calls));
  }

private:
  bool isInside(int value) const {
    return makers[value] >= 0 && trace.steps[makers[value]].isChunked;
  }

  void visit(int index) {
    Step &step = trace.steps[index];
    for (int value : step.writes)
      makers[value] = index;
    // An argument is saved from the forward pass, which does nothing else.
    bool takesArgument = !step.move &&
                         program.ops[step.op].kind == Op::Kind::View &&
                         trace.values[step.reads[0]].kind == Kind::Stored &&
                         trace.values[step.reads[0]].isArgument;
    if (!takesArgument)
      step.phase = Phase::Backward;
    if (step.move || !std::ranges::binary_search(loop.ops, step.op))
      return;

    const Op &op = program.ops[step.op];
    for (size_t i = 0; i < op.operands.size(); ++i) {
      hasRows[step.reads[i]] = loop.rowDims.contains(op.operands[i]);
      if (int maker = makers[step.reads[i]];
          maker >= 0 && !isInside(step.reads[i]) && trace.steps[maker].move &&
          isInside(trace.steps[maker].reads[0]))
        chunkReduction(trace.steps[maker], op.operands[i],
                       *catalog.opOf(step.op, cuts).operands[i]);
    }
    for (size_t i = 0; i < op.results.size(); ++i)
      hasRows[step.writes[i]] = loop.rowDims.contains(op.results[i]);
    chunkOp(step, op);
  }

  void chunkReduction(Step &step, int tensor, const Form &reduced) {
    const Form &partial =
        *catalog.opOf(program.tensors[tensor].op, cuts).results[0];
    Axes axes = without(partial.sharding.partial, reduced.sharding.partial);
    auto priceOf = [&](int64_t some) {
      return some == 0
                 ? Price()
                 : catalog.prices.collectivePrice(ReshardStep::Kind::AllReduce,
                                                  axes,
                                                  reduced.bytes / rows * some);
    };
    step.price = priceOf(chunkRows) * (rows / chunkRows);
    step.price += priceOf(rows % chunkRows);
    step.discountSeconds = step.hideableSeconds = 0;
    step.isChunked = true;
  }

  /// It is priced as if the chunks were more micro-batches.
  void chunkOp(Step &step, const Op &op) {
    step.isChunked = true;
    size_t operand = 0;
    while (operand < op.operands.size() &&
           !loop.rowDims.contains(op.operands[operand]))
      ++operand;
    if (operand == op.operands.size() || op.kind == Op::Kind::View)
      return;
    Strategy strategy =
        catalog.prices.strategyOf(op, cuts[op.decision]->choice);
    int64_t chunks = ceilDiv(rows, chunkRows), left = chunks, priced = 1;
    for (size_t dim = 0; dim < loop.rowDims.at(op.operands[operand]); ++dim)
      for (char factor : op.rule.operands[operand][dim]) {
        int64_t parts = std::min(left, op.rule.localSize(strategy, factor));
        left = ceilDiv(left, parts);
        if (parts > 1)
          strategy.splits[factor].push_back({kMicroAxis, 1, parts});
        priced *= op.rule.localSize(strategy, factor);
      }
    step.price.computeSeconds =
        std::max(step.price.computeSeconds,
                 catalog.prices.priceOf(op, strategy).computeSeconds *
                     real(rows) / real(priced));
  }

  /// No kernel spans the loop's edge. Returns the values that cross it.
  llvm::SmallVector<int, 4> storeEdges() {
    llvm::SmallVector<int, 4> edges;
    for (Step &step : trace.steps)
      for (int value : step.reads) {
        if (step.isChunked == isInside(value))
          continue;
        edges.push_back(value);
        step.mayOverwrite = false;
        while (step.isChunked && trace.values[value].kind == Kind::View)
          value = trace.steps[makers[value]].reads[0];
        if (Kind &kind = trace.values[value].kind; kind != Kind::Parameter)
          kind = Kind::Stored;
      }
    return edges;
  }

  /// Takes the loop's own values out of the trace, and returns the bytes that
  /// they need for one chunk.
  int64_t takeFrame(llvm::ArrayRef<int> edges) {
    auto chunkBytes = [&](int value) {
      int64_t bytes = trace.values[value].bytes;
      return hasRows[value] ? bytes / rows * chunkRows : bytes;
    };
    Trace chunk;
    chunk.values = trace.values;
    for (Step &step : trace.steps) {
      if (!step.isChunked)
        continue;
      chunk.steps.push_back(step);
      step.scratchBytes.clear();
      // Scratch buffers are copies of operands.
      for (int64_t &bytes : chunk.steps.back().scratchBytes)
        if (const int *value = std::ranges::find(
                step.reads, bytes,
                [&](int read) { return trace.values[read].bytes; });
            value != step.reads.end())
          bytes = chunkBytes(*value);
    }
    for (int value = 0; value < std::ssize(trace.values); ++value)
      if (!isInside(value) || llvm::is_contained(edges, value)) {
        chunk.values[value] = {};
      } else {
        chunk.values[value].bytes = chunkBytes(value);
        trace.values[value].bytes = 0;
      }
    overwriteProduct(chunk);
    return measure(chunk).cost.temporaryBytes;
  }

  /// The product's gradient takes its buffer, as `--exec-reuse-buffers` has it,
  /// if nothing else is as wide.
  void overwriteProduct(Trace &chunk) const {
    int product =
        std::ranges::find(chunk.steps, loop.product, &Step::op)->writes.front();
    llvm::SmallVector<int, 2> others;
    for (const Step &step : chunk.steps)
      for (int value : step.writes)
        if (const Trace::Value &other = chunk.values[value];
            value != product && other.kind == Kind::Stored && hasRows[value] &&
            other.bytes >= chunk.values[product].bytes)
          others.push_back(value);
    if (others.size() == 1 &&
        chunk.values[others[0]].bytes == chunk.values[product].bytes)
      chunk.values[others[0]].kind = Kind::View;
  }

  /// Puts the loop's steps in a row where the last one was, and then `calls`.
  void gather(Step calls) {
    std::vector<Step> before, inside, after;
    std::vector<bool> isLate(trace.values.size());
    auto left = std::ranges::count_if(trace.steps, &Step::isChunked);
    for (Step &step : trace.steps) {
      bool follows = step.isChunked || left == 0 ||
                     std::ranges::any_of(
                         step.reads, [&](int value) { return isLate[value]; });
      for (int value : step.writes)
        isLate[value] = follows;
      left -= step.isChunked;
      (step.isChunked ? inside
       : follows      ? after
                      : before)
          .push_back(std::move(step));
    }
    inside.push_back(std::move(calls));
    std::ranges::stable_partition(
        before, [](const Step &step) { return step.phase == Phase::Forward; });
    trace.steps = std::move(before);
    for (std::vector<Step> *steps : {&inside, &after})
      std::ranges::move(*steps, std::back_inserter(trace.steps));
  }

  Trace &trace;
  Catalog &catalog;
  const Program &program;
  const RowLoop &loop;
  const Cutting &cuts;
  int64_t rows, chunkRows;
  /// For each value.
  std::vector<int> makers;
  std::vector<bool> hasRows;
};

} // namespace

int64_t chunkRowsOf(Catalog &catalog, const Cutting &cuts) {
  const Program &program = catalog.prices.program;
  const RowLoop &loop = program.rowLoop;
  if (loop.ops.empty() || !program.framework.isKerf())
    return 0;
  const CutOp &product = catalog.opOf(loop.product, cuts);
  size_t narrow = loop.rowDims.contains(program.ops[loop.product].operands[1]);
  int64_t rows = rowsOf(catalog, cuts), wide = elementsIn(product.results[0]),
          chunks =
              std::min(kMostChunks,
                       rows / leastChunkRows(catalog.prices.cluster.device));
  if (chunks < 2 || wide <= 2 * elementsIn(product.operands[narrow]))
    return 0;

  for (int index : loop.ops) {
    const Op &op = program.ops[index];
    const CutOp &cut = catalog.opOf(index, cuts);
    if (!cut.moves.empty())
      return 0;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      auto dims = loop.rowDims.find(op.operands[i]);
      bool hasRows = dims != loop.rowDims.end();
      if (hasRows && rowsOf(*cut.operands[i], dims->second) != rows)
        return 0;
      int maker = program.tensors[op.operands[i]].op;
      if (!std::ranges::binary_search(loop.ops, maker))
        continue;
      // Between the loop's ops, only each row's statistics may travel.
      const Form *made = catalog.opOf(maker, cuts).results[0];
      if (made == cut.operands[i])
        continue;
      const auto &moves = catalog.route(made, cut.operands[i]).moves;
      if (!hasRows || elementsIn(made) >= wide || moves.size() != 1 ||
          moves[0].kind != ReshardStep::Kind::AllReduce)
        return 0;
    }
  }
  return ceilDiv(ceilDiv(rows, chunks), format::kBufferAlignment) *
         format::kBufferAlignment;
}

void takeRowsInChunks(Trace &trace, Catalog &catalog, const Cutting &cuts,
                      int64_t chunkRows) {
  Chunker(trace, catalog, cuts, chunkRows).run();
}

} // namespace kerf::planner
