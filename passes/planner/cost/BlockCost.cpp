#include "passes/planner/cost/BlockCost.h"
#include "passes/lower/Arena.h"

#include <algorithm>
#include <set>

namespace kerf::planner {

double BlockCost::seconds() const {
  double total = 0;
  for (const Price &price : prices.values)
    total += price.seconds();
  return total;
}

void BlockCost::append(const BlockCost &next) {
  for (Phase phase : kPhases)
    prices[phase] += next.prices[phase];
  savedBytes += next.savedBytes;
  passedBytes += next.passedBytes;
  savedLongerBytes += next.savedLongerBytes;
  portBytes += next.portBytes;
  temporaryBytes = std::max(temporaryBytes, next.temporaryBytes);
}

namespace {

using Kind = Trace::Value::Kind;

/// Steps through a trace, noting how long each buffer lives.
class Measure {
public:
  explicit Measure(const Trace &trace)
      : trace(trace), lives(trace.values.size()), sources(trace.values.size()) {
    for (const Trace::Step &step : trace.steps) {
      ++now;
      visit(step);
    }
    for (const std::vector<int> *returned : {&trace.results, &trace.gradients})
      for (int value : *returned)
        for (int source : sourcesOf(value))
          lives[source].isReturned = true;
    pack();
  }

  BlockCost cost;
  /// The ops that take in the parameters which each phase reads, and adds to
  /// the gradient of.
  ByPhase<std::set<int>> reads, writes;

private:
  struct Life {
    int64_t begin = 0, end = 0;
    Phase first = Phase::Forward, last = Phase::Forward;
    bool isReturned = false;
  };

  /// The buffers or parameters that a kernel reads for a value.
  const std::vector<int> &sourcesOf(int value) {
    if (trace.values[value].kind == Kind::Stored ||
        trace.values[value].kind == Kind::Parameter)
      sources[value] = {value};
    return sources[value];
  }

  void touch(int value, Phase phase) {
    Life &life = lives[value];
    if (life.begin == 0)
      life = {now, now, phase, phase};
    life.end = now;
    life.last = phase;
  }

  void visit(const Trace::Step &step) {
    cost.prices[step.phase] += step.price;
    std::vector<int> read;
    for (int value : step.reads)
      std::ranges::copy(sourcesOf(value), std::back_inserter(read));
    std::ranges::sort(read);
    read.erase(std::ranges::unique(read).begin(), read.end());
    for (int value : read)
      if (trace.values[value].kind == Kind::Parameter)
        reads[step.phase].insert(trace.values[value].entry);
      else
        touch(value, step.phase);
    if (step.accumulatesFor >= 0)
      writes[step.phase].insert(step.accumulatesFor);

    for (int value : step.writes)
      if (trace.values[value].kind == Kind::Stored)
        touch(value, step.phase);
      else
        sources[value] = read;
    for (int64_t bytes : step.scratchBytes)
      if (bytes > 0)
        frames[step.phase].push_back({bytes, now, now});
  }

  void pack() {
    // The caller holds a routine's arguments and results for as long as it
    // runs.
    ByPhase<int64_t> callerBytes;
    for (size_t value = 0; value < lives.size(); ++value) {
      const Life &life = lives[value];
      int64_t bytes = alignedBytes(trace.values[value].bytes);
      if (life.begin == 0)
        continue;
      if (life.first != life.last)
        (life.last == Phase::Backward    ? cost.savedBytes
         : life.first == Phase::Backward ? cost.passedBytes
                                         : cost.savedLongerBytes) += bytes;
      else if (life.isReturned || trace.values[value].isArgument)
        callerBytes[life.first] += bytes;
      else
        frames[life.first].push_back({bytes, life.begin, life.end});
    }
    for (Phase phase : kPhases)
      cost.temporaryBytes = std::max(
          cost.temporaryBytes, packArena(frames[phase]) + callerBytes[phase]);
  }

  const Trace &trace;
  int64_t now = 0;
  std::vector<Life> lives;
  std::vector<std::vector<int>> sources;
  ByPhase<std::vector<ArenaBuffer>> frames;
};

} // namespace

Chain::Chain(const PriceList &prices, std::vector<Strategy> choices)
    : prices(prices), choices(std::move(choices)),
      buckets(formBuckets(prices.program, this->choices)),
      boundaries(prices.program.blocks.size()), edges(boundaries.size()),
      entries(boundaries.size()) {
  const Program &program = prices.program;
  std::vector<Strategy> strategies;
  strategies.reserve(program.ops.size());
  for (const Op &op : program.ops)
    strategies.push_back(prices.strategyOf(op, this->choices[op.decision]));
  for (const Routine &routine : program.routines)
    traces.push_back(traceRoutine(prices, routine, strategies));
  addTransfers(strategies);

  for (const Port &port : program.ports) {
    const Op &op = program.ops[port.op];
    edges[port.block].portBytes +=
        prices.microBatches *
        alignedBytes(PriceList::bytesOf(
            program.tensors[op.operands[port.operand]],
            op.rule.operandSharding(strategies[port.op], port.operand)));
  }
  for (int bucket = 0; bucket < std::ssize(buckets); ++bucket)
    for (int member : buckets[bucket].members)
      for (const Parameter::Use &use : program.parameters[member].uses)
        entries[use.block].emplace_back(bucket, use.op);
}

void Chain::addTransfers(const std::vector<Strategy> &strategies) {
  const Program &program = prices.program;
  // The layers' transfers repeat.
  std::map<std::pair<int, int>, std::pair<ReshardPrice, int64_t>> known;
  // The last boundary that each tensor of each block has crossed: it crosses
  // each once.
  std::map<std::pair<int, int>, int> reached;
  for (const Transfer &transfer : program.transfers) {
    const Op &op = program.ops[transfer.op];
    auto [entry, isNew] = known.try_emplace({transfer.tensor, transfer.op});
    if (isNew) {
      const Tensor &tensor = program.tensors[transfer.tensor];
      Sharding from = program.ops[tensor.op].rule.resultSharding(
          strategies[tensor.op], tensor.result);
      entry->second = {
          prices.priceOf(tensor, from,
                         op.rule.operandSharding(strategies[transfer.op],
                                                 transfer.operand)),
          PriceList::bytesOf(tensor, from)};
    }
    const auto &[price, bytes] = entry->second;
    BlockCost &user = edges[transfer.toBlock];
    user.prices[op.backward ? Phase::Backward : Phase::Forward] += price;
    // The tensor as it came stands beside its resharded copy, or the gradients'
    // sum.
    if (price.resultBytes > 0 || transfer.isSummed)
      user.temporaryBytes += alignedBytes(bytes) + price.scratchBytes;

    int &last = reached
                    .try_emplace({transfer.fromBlock, transfer.tensor},
                                 transfer.fromBlock)
                    .first->second;
    for (int step = op.backward ? -1 : 1; (transfer.toBlock - last) * step > 0;
         last += step) {
      Boundary &boundary = boundaries[op.backward ? last - 1 : last];
      (op.backward ? boundary.backwardBytes : boundary.forwardBytes) += bytes;
      (op.backward ? boundary.backwardHeldBytes : boundary.forwardHeldBytes) +=
          alignedBytes(bytes);
      if (last != transfer.fromBlock)
        edges[last].temporaryBytes += alignedBytes(bytes);
    }
  }
}

const std::vector<Chain::Link> &Chain::links(Recompute recompute,
                                             bool defersWeights) const {
  std::vector<Link> &all = knownLinks[{recompute, defersWeights}];
  if (!all.empty())
    return all;
  std::vector<Trace> changed = traces;
  std::vector<Measure> measures;
  measures.reserve(changed.size());
  for (Trace &trace : changed) {
    replayForward(trace, recompute);
    if (defersWeights)
      deferWeightGradients(trace);
    measures.emplace_back(trace);
  }

  for (size_t block = 0; block < edges.size(); ++block) {
    const Measure &measure = measures[prices.program.blocks[block].routine];
    Link &link = all.emplace_back(Link{measure.cost, {}});
    link.cost.append(edges[block]);
    link.cost.temporaryBytes =
        measure.cost.temporaryBytes + edges[block].temporaryBytes;
    for (auto [bucket, op] : entries[block]) {
      if (link.buckets.empty() || link.buckets.back().bucket != bucket)
        link.buckets.push_back({bucket, {}, {}});
      for (Phase phase : kPhases) {
        link.buckets.back().reads[phase] |= measure.reads[phase].contains(op);
        link.buckets.back().writes[phase] |= measure.writes[phase].contains(op);
      }
    }
  }
  return all;
}

const std::vector<const BucketCost *> &
Chain::bucketCosts(const Layout &layout) const {
  auto [entry, isNew] =
      knownBuckets.try_emplace({layout.zero, layout.replicas});
  BucketCosts &costs = entry->second;
  if (isNew)
    for (const Bucket &bucket : buckets) {
      auto [cost, isNewKind] = costs.byKind.try_emplace(bucket.kind);
      if (isNewKind)
        cost->second = priceBucket(prices, layout, bucket.kind);
      costs.byBucket.push_back(&cost->second);
    }
  return costs.byBucket;
}

} // namespace kerf::planner
