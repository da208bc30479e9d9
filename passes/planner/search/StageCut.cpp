#include "passes/planner/search/StageCut.h"
#include "passes/planner/cost/Simulation.h"

#include <algorithm>
#include <limits>

namespace kerf::planner {

std::vector<int64_t> cutEvenly(int64_t layers, int64_t stages) {
  std::vector<int64_t> counts(stages, layers / stages);
  int64_t extra = layers % stages;
  for (int64_t i = 0; i < extra; ++i)
    ++counts[(stages - extra) / 2 + i];
  return counts;
}

namespace {

/// A layer with the blocks that stay with it, or a run of such layers.
struct Span {
  double seconds = 0;
  int64_t fixedBytes = 0, savedBytes = 0, temporaryBytes = 0;

  void add(const Span &other) {
    seconds += other.seconds;
    fixedBytes += other.fixedBytes;
    savedBytes += other.savedBytes;
    temporaryBytes = std::max(temporaryBytes, other.temporaryBytes);
  }
};

struct Score {
  int64_t excessBytes = 0;
  double slowestSeconds = 0;
  /// Among cuts with one bottleneck, this prefers the most even.
  double sumOfSquares = 0;

  auto operator<=>(const Score &) const = default;
};

std::vector<Span> measureLayers(const PriceList &prices,
                                const std::vector<Strategy> &choices,
                                const ChainCost &chain) {
  const Program &program = prices.program;
  std::vector<int64_t> layerOf =
      stagesOfBlocks(program, std::vector<int64_t>(program.layers(), 1));
  std::vector<Span> layers(program.layers());
  for (size_t i = 0; i < chain.blocks.size(); ++i) {
    const BlockCost &block = chain.blocks[i];
    layers[layerOf[i]].add({block.forward.seconds() + block.backward.seconds(),
                            block.portBytes, block.savedBytes,
                            block.temporaryBytes});
  }
  std::map<int, int64_t> bytesByOp;
  for (const Parameter &parameter : program.parameters)
    for (const Parameter::Use &use : parameter.uses) {
      auto [bytes, isNew] = bytesByOp.try_emplace(use.op);
      if (isNew)
        bytes->second =
            prices.memoryOf(parameter, choiceOf(program, parameter, choices))
                .totalBytes();
      layers[layerOf[use.block]].fixedBytes += bytes->second;
    }
  return layers;
}

} // namespace

std::vector<int64_t> cutByCost(const PriceList &prices,
                               const Timetable &timetable,
                               const std::vector<Strategy> &choices,
                               const ChainCost &chain) {
  std::vector<Span> layers = measureLayers(prices, choices, chain);
  int64_t count = std::ssize(layers), stages = timetable.stages();
  const Device &device = prices.cluster.device;
  int64_t messageBytes = 0;
  for (const Boundary &boundary : chain.boundaries)
    messageBytes = std::max(messageBytes, boundary.forwardBytes);

  // best[n] is the best way to put the first n layers into the stages so far.
  constexpr Score kNone{std::numeric_limits<int64_t>::max()};
  std::vector<Score> best(count + 1, kNone);
  best[0] = {};
  std::vector<std::vector<int64_t>> taken(stages,
                                          std::vector<int64_t>(count + 1));
  for (int64_t stage = 0; stage < stages; ++stage) {
    int64_t inFlight =
        prices.program.train
            ? timetable.inFlight(stage, Timetable::Event::Forward,
                                 Timetable::Event::Backward)
            : 1;
    int64_t room = device.memoryBytes - device.reservedBytes -
                   prices.program.setupBytes - (inFlight + 4) * messageBytes;
    std::vector<Score> next(count + 1, kNone);
    for (int64_t end = stage + 1; end <= count - (stages - 1 - stage); ++end) {
      Span span;
      for (int64_t begin = end - 1; begin >= stage; --begin) {
        span.add(layers[begin]);
        int64_t bytes =
            span.fixedBytes + inFlight * span.savedBytes + span.temporaryBytes;
        Score alone{std::max<int64_t>(0, bytes - room), span.seconds, 0};
        if (next[end] < alone)
          break;
        if (best[begin] == kNone)
          continue;
        Score score{std::max(best[begin].excessBytes, alone.excessBytes),
                    std::max(best[begin].slowestSeconds, span.seconds),
                    best[begin].sumOfSquares + span.seconds * span.seconds};
        if (score < next[end]) {
          next[end] = score;
          taken[stage][end] = end - begin;
        }
      }
    }
    best = std::move(next);
  }

  std::vector<int64_t> counts(stages);
  for (int64_t stage = stages, end = count; stage-- > 0; end -= counts[stage])
    counts[stage] = taken[stage][end];
  return counts;
}

} // namespace kerf::planner
