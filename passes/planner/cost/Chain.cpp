#include "passes/planner/cost/Chain.h"
#include "passes/lower/Arena.h"
#include "passes/planner/cost/Joins.h"
#include "passes/planner/cost/Overlap.h"
#include "passes/planner/cost/RowChunks.h"

#include <algorithm>

namespace kerf::planner {

static std::vector<Strategy> choicesOf(const Cutting &cuts) {
  std::vector<Strategy> choices;
  choices.reserve(cuts.size());
  for (const Cut *cut : cuts)
    choices.push_back(cut->choice);
  return choices;
}

Chain::Chain(Catalog &catalog, Cutting cuts, std::optional<int64_t> overlap)
    : program(catalog.prices.program), choices(choicesOf(cuts)),
      chunkRows(chunkRowsOf(catalog, cuts)),
      buckets(formBuckets(program, choices, program.distinctParameters)),
      catalog(catalog), cuts(std::move(cuts)), overlaps{overlap, overlap} {
  for (const BlockKind &kind : program.kinds)
    addEdges(kind);
  for (int bucket = 0; bucket < std::ssize(buckets); ++bucket)
    for (int member : buckets[bucket].members)
      for (const Parameter::Use &use : program.parameters[member].uses)
        if (int kind = program.blocks[use.block].kind;
            program.kinds[kind].block == use.block)
          edges[kind].entries.emplace_back(bucket, use.op);
}

Chain Chain::withoutChunks() const {
  Chain whole(catalog, cuts);
  whole.chunkRows = 0;
  return whole;
}

/// As its op makes it.
const Form *Chain::formOf(int id) const {
  const Tensor &tensor = program.tensors[id];
  return catalog.opOf(tensor.op, cuts).results[tensor.result];
}

void Chain::addEdges(const BlockKind &kind) {
  Edges &mine = edges.emplace_back();
  for (const Transfer &transfer : kind.transfers) {
    bool backward = program.ops[transfer.op].backward;
    const Form *from = formOf(transfer.tensor);
    const ReshardPrice &price =
        catalog
            .route(from,
                   catalog.opOf(transfer.op, cuts).operands[transfer.operand])
            .price;
    Price &total =
        mine.cost.prices[backward ? Phase::Backward : Phase::Forward];
    total += price;
    total.communicationSeconds += price.hiddenSeconds;
    // The tensor as it came stands beside its resharded copy, or the gradients'
    // sum.
    if (price.resultBytes > 0 || transfer.isSummed)
      mine.cost.temporaryBytes +=
          alignedBytes(from->bytes) + price.scratchBytes;
    else if (!backward)
      mine.arrivals.push_back(transfer.op);
  }
  for (int tensor : kind.passing)
    mine.cost.temporaryBytes += alignedBytes(formOf(tensor)->bytes);
  for (const Port &port : kind.ports)
    mine.cost.portBytes +=
        alignedBytes(catalog.opOf(port.op, cuts).operands[port.operand]->bytes);

  Boundary &after = boundaries.emplace_back();
  for (int tensor : kind.crossingForward) {
    after.forwardBytes += formOf(tensor)->bytes;
    after.forwardHeldBytes += alignedBytes(formOf(tensor)->bytes);
  }
  for (int tensor : kind.crossingBackward) {
    after.backwardBytes += formOf(tensor)->bytes;
    after.backwardHeldBytes += alignedBytes(formOf(tensor)->bytes);
  }
}

/// An input, or a whole result of the set-up, is held once for the step, and so
/// costs its readers nothing.
void Chain::lendArguments(Trace &trace) const {
  for (Trace::Value &value : trace.values) {
    if (!value.isArgument || value.kind != Trace::Value::Kind::Stored)
      continue;
    bool isTransfer = false, isPort = false;
    for (const BlockKind &kind : program.kinds) {
      isTransfer |=
          std::ranges::count(kind.transfers, value.entry, &Transfer::op) > 0;
      isPort |= std::ranges::count(kind.ports, value.entry, &Port::op) > 0;
    }
    const Tensor &whole =
        program.tensors[program.ops[value.entry].operands.front()];
    if (!isTransfer &&
        (isPort || value.bytes == elementsOf(whole.shape) * whole.elementBytes))
      value.bytes = 0;
  }
}

Trace Chain::blockingTraceOf(int routine, Recompute recompute,
                             bool defersWeights) const {
  Trace trace = traceRoutine(catalog, program.routines[routine], cuts);
  lendArguments(trace);
  if (chunkRows > 0 &&
      routine == program.blocks[program.lossBlock.value_or(0)].routine)
    takeRowsInChunks(trace, catalog, cuts, chunkRows);
  else
    replayForward(trace, recompute, program.framework);
  joinBuffers(trace, catalog, program.routines[routine], cuts);
  if (defersWeights)
    deferWeightGradients(trace);
  reduceInPlace(trace);
  return trace;
}

Trace Chain::traceOf(int routine, Recompute recompute,
                     bool defersWeights) const {
  Trace trace = blockingTraceOf(routine, recompute, defersWeights);
  overlapCollectives(trace, catalog, cuts, overlapOf(defersWeights));
  return trace;
}

int64_t Chain::overlapOf(bool defersWeights) const {
  std::optional<int64_t> &known = overlaps[defersWeights];
  if (known)
    return *known;
  std::vector<double> calls(program.routines.size());
  for (const BlockKind &kind : program.kinds)
    calls[program.blocks[kind.block].routine] += real(kind.count);
  double seconds = 0;
  std::array<double, kOverlaps.size()> saved = {};
  for (int routine = 0; routine < std::ssize(calls); ++routine) {
    Trace blocking = blockingTraceOf(routine, Recompute::None, defersWeights);
    for (const Trace::Step &step : blocking.steps)
      seconds += calls[routine] * step.price.seconds();
    for (size_t i = 0; i < kOverlaps.size(); ++i) {
      Trace trace = blocking;
      saved[i] += calls[routine] *
                  overlapCollectives(trace, catalog, cuts, kOverlaps[i]);
    }
  }
  // A smaller gain is lost in the error of `overlap_slowdown`.
  constexpr double kLeastGain = 0.01;
  auto *best = std::ranges::max_element(saved);
  return known.emplace(
      *best > kLeastGain * seconds ? kOverlaps[best - saved.begin()] : 0);
}

const std::vector<Chain::Link> &Chain::links(Recompute recompute,
                                             bool defersWeights) const {
  std::vector<Link> &all =
      knownLinks[static_cast<size_t>(recompute)][defersWeights];
  if (!all.empty())
    return all;
  std::vector<std::optional<Measurement>> measured(program.routines.size());
  for (size_t kind = 0; kind < edges.size(); ++kind) {
    const Block &block = program.blocks[program.kinds[kind].block];
    if (!block.isLayer && recompute != Recompute::None) {
      all.push_back(links(Recompute::None, defersWeights)[kind]);
      continue;
    }
    std::optional<Measurement> &known = measured[block.routine];
    const Measurement &inner =
        known ? *known
              : known.emplace(
                    measure(traceOf(block.routine, recompute, defersWeights)));
    const Edges &outer = edges[kind];
    Link &link = all.emplace_back(Link{inner.cost, {}});
    link.cost.append(outer.cost);
    link.cost.temporaryBytes =
        inner.cost.temporaryBytes + outer.cost.temporaryBytes;
    for (int op : outer.arrivals)
      if (auto saved = inner.savedArguments.find(op);
          saved != inner.savedArguments.end()) {
        link.cost.arrivedBytes += saved->second.savedBytes;
        link.cost.arrivedLongerBytes += saved->second.savedLongerBytes;
      }
    for (auto [bucket, op] : outer.entries) {
      if (link.buckets.empty() || link.buckets.back().bucket != bucket)
        link.buckets.push_back({bucket, {}, {}});
      for (Phase phase : kPhases) {
        link.buckets.back().reads[phase] |=
            std::ranges::count(inner.reads[phase], op) > 0;
        link.buckets.back().writes[phase] |=
            std::ranges::count(inner.writes[phase], op) > 0;
      }
    }
  }
  return all;
}

const std::vector<BucketCost> &
PricedChain::bucketCosts(const Layout &layout) const {
  auto [entry, isNew] =
      knownBuckets.try_emplace({layout.zero, layout.replicas});
  if (isNew)
    for (const Bucket &bucket : chain.buckets)
      entry->second.push_back(priceBucket(prices, layout, bucket.kind));
  return entry->second;
}

} // namespace kerf::planner
