#include "passes/planner/cost/BlockCost.h"
#include "passes/lower/Arena.h"

#include <algorithm>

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
using Values = llvm::SmallVector<int, 6>;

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

  Measurement result;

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
  const Values &sourcesOf(int value) {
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

    Values read;
    for (int value : step.reads)
      read.append(sourcesOf(value));
    std::ranges::sort(read);
    read.erase(std::ranges::unique(read).begin(), read.end());
    for (int value : read)
      if (trace.values[value].kind == Kind::Parameter)
        result.reads[step.phase].push_back(trace.values[value].entry);
      else
        touch(value, step.phase);
    if (step.accumulatesFor >= 0)
      result.writes[step.phase].push_back(step.accumulatesFor);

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
  void holdSums(const Trace::Step &step, const Values &read) {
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
        BlockCost &saved = result.savedArguments[trace.values[value].entry];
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
  BlockCost &cost = result.cost;
  int64_t now = 0;
  ByPhase<Pace> paces;
  std::vector<Life> lives;
  std::vector<Values> sources;
  ByPhase<std::vector<ArenaBuffer>> frames;
  ByPhase<std::vector<size_t>> sums;
};

} // namespace

Measurement measure(const Trace &trace) { return Measure(trace).result; }

} // namespace kerf::planner
