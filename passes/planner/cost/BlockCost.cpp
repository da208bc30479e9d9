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
    settle();
  }

  BlockCost cost;
  /// The ops that take in the parameters which each phase reads, and adds to
  /// the gradient of.
  ByPhase<std::set<int>> reads, writes;
  /// The arguments that it saves, by the ops that take them in.
  std::map<int, BlockCost> savedArguments;

private:
  struct Life {
    int64_t begin = 0, end = 0;
    Phase first = Phase::Forward, last = Phase::Forward;
    bool isReturned = false;
  };

  /// What runs beside a phase's kernels.
  struct Pace {
    double hostSeconds = 0;
    double discountSeconds = 0, hideableSeconds = 0, hidingSeconds = 0;
  };

  /// Collectives hide only as far as the GEMMs reach, and in all by no more
  /// than their prices assume. The device cannot get ahead of the host that
  /// issues its work.
  void settle() {
    double creditSeconds = 0;
    for (Phase phase : kPhases) {
      const Pace &pace = paces[phase];
      Price &price = cost.prices[phase];
      creditSeconds += pace.discountSeconds;
      double hiddenSeconds =
          std::min({pace.hideableSeconds, pace.hidingSeconds, creditSeconds});
      creditSeconds -= hiddenSeconds;
      price.communicationSeconds += pace.discountSeconds - hiddenSeconds;
      price.computeSeconds += std::max(0.0, pace.hostSeconds - price.seconds());
    }
  }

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
    Pace &pace = paces[step.phase];
    pace.hostSeconds += step.hostSeconds;
    pace.hidingSeconds += step.canHide ? step.price.computeSeconds : 0;
    pace.discountSeconds += step.discountSeconds;
    pace.hideableSeconds += step.isOverlapped ? step.hideableSeconds : 0;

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
    holdSums(step, read);
  }

  /// Kernels are put off until a GEMM needs what they make, so sums stay until
  /// a GEMM reads something that is no older than they are.
  void holdSums(const Trace::Step &step, const std::vector<int> &read) {
    std::vector<ArenaBuffer> &frame = frames[step.phase];
    std::vector<size_t> &held = sums[step.phase];
    if (step.canHide && !held.empty() &&
        std::ranges::any_of(read, [&](int value) {
          return lives[value].begin >= frame[held.front()].begin;
        }))
      held.clear();
    for (size_t sum : held)
      frame[sum].end = now;
    if (step.sumBytes > 0) {
      held.push_back(frame.size());
      frame.push_back({step.sumBytes, now, now});
    }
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
      if (life.first == Phase::Forward && life.last != Phase::Forward &&
          trace.values[value].isArgument) {
        BlockCost &saved = savedArguments[trace.values[value].entry];
        (life.last == Phase::Backward ? saved.savedBytes
                                      : saved.savedLongerBytes) = bytes;
      }
      if (life.first != life.last)
        (life.last == Phase::Backward    ? cost.savedBytes
         : life.first == Phase::Backward ? cost.passedBytes
                                         : cost.savedLongerBytes) += bytes;
      else if (life.isReturned || trace.values[value].isArgument)
        callerBytes[life.first] += bytes;
      else
        frames[life.first].push_back({bytes, life.begin, life.end});
    }
    for (Phase phase : kPhases) {
      // The packer breaks ties by order, so give it the order that it will get.
      std::ranges::stable_sort(frames[phase], {}, &ArenaBuffer::begin);
      cost.temporaryBytes = std::max(
          cost.temporaryBytes, packArena(frames[phase]) + callerBytes[phase]);
    }
  }

  const Trace &trace;
  int64_t now = 0;
  ByPhase<Pace> paces;
  std::vector<Life> lives;
  std::vector<std::vector<int>> sources;
  ByPhase<std::vector<ArenaBuffer>> frames;
  ByPhase<std::vector<size_t>> sums;
};

} // namespace

Chain::Chain(const PriceList &prices, std::vector<Strategy> choices)
    : prices(prices), choices(std::move(choices)),
      buckets(formBuckets(prices.program, this->choices)),
      boundaries(prices.program.blocks.size()), edges(boundaries.size()),
      entries(boundaries.size()), arrivals(boundaries.size()) {
  const Program &program = prices.program;
  std::vector<Strategy> strategies;
  strategies.reserve(program.ops.size());
  for (const Op &op : program.ops)
    strategies.push_back(prices.strategyOf(op, this->choices[op.decision]));
  for (const Routine &routine : program.routines)
    traces.push_back(traceRoutine(prices, routine, strategies));
  addTransfers(strategies);
  lendArguments();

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

/// An input, or a whole result of the set-up, is held once for the step, and so
/// costs its readers nothing.
void Chain::lendArguments() {
  const Program &program = prices.program;
  std::vector<bool> isTransfer(program.ops.size()), isPort = isTransfer;
  for (const Transfer &transfer : program.transfers)
    isTransfer[transfer.op] = true;
  for (const Port &port : program.ports)
    isPort[port.op] = true;
  for (Trace &trace : traces)
    for (Trace::Value &value : trace.values) {
      if (!value.isArgument || value.kind != Kind::Stored ||
          isTransfer[value.entry])
        continue;
      const Tensor &whole =
          program.tensors[program.ops[value.entry].operands.front()];
      if (isPort[value.entry] ||
          value.bytes == elementsOf(whole.shape) * whole.elementBytes)
        value.bytes = 0;
    }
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
    Price &total = user.prices[op.backward ? Phase::Backward : Phase::Forward];
    total += price;
    total.communicationSeconds += price.hiddenSeconds;
    // The tensor as it came stands beside its resharded copy, or the gradients'
    // sum.
    if (price.resultBytes > 0 || transfer.isSummed)
      user.temporaryBytes += alignedBytes(bytes) + price.scratchBytes;
    else if (!op.backward)
      arrivals[transfer.toBlock].push_back(transfer.op);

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
    replayForward(trace, recompute, prices.program.framework);
    if (defersWeights)
      deferWeightGradients(trace);
    reduceInPlace(trace);
    measures.emplace_back(trace);
  }

  for (size_t block = 0; block < edges.size(); ++block) {
    const Measure &measure = measures[prices.program.blocks[block].routine];
    Link &link = all.emplace_back(Link{measure.cost, {}});
    link.cost.append(edges[block]);
    link.cost.temporaryBytes =
        measure.cost.temporaryBytes + edges[block].temporaryBytes;
    for (int op : arrivals[block])
      if (auto saved = measure.savedArguments.find(op);
          saved != measure.savedArguments.end()) {
        link.cost.arrivedBytes += saved->second.savedBytes;
        link.cost.arrivedLongerBytes += saved->second.savedLongerBytes;
      }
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
