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
  int64_t fixedBytes = 0, temporaryBytes = 0;
  /// As in `BlockCost`.
  int64_t savedBytes = 0, passedBytes = 0, savedLongerBytes = 0;

  void add(const Span &other) {
    seconds += other.seconds;
    fixedBytes += other.fixedBytes;
    temporaryBytes = std::max(temporaryBytes, other.temporaryBytes);
    savedBytes += other.savedBytes;
    passedBytes += other.passedBytes;
    savedLongerBytes += other.savedLongerBytes;
  }
};

struct Score {
  int64_t excessBytes = 0;
  double slowestSeconds = 0;
  /// Among cuts with one bottleneck, this prefers the most even.
  double sumOfSquares = 0;

  auto operator<=>(const Score &) const = default;
};

std::vector<Span> measureLayers(const Chain &chain, Layout layout,
                                bool defersWeights) {
  const Program &program = chain.prices.program;
  const std::vector<const BucketCost *> &buckets = chain.bucketCosts(layout);
  const std::vector<Chain::Link> &kept = chain.links(Recompute::None,
                                                     defersWeights),
                                 &replayed = chain.links(layout.recompute,
                                                         defersWeights);
  std::vector<Span> layers(program.layers());
  layout.stages.assign(layers.size(), 1);
  layout.kept = 0;
  size_t block = 0;
  for (auto [layer, recompute] : placeBlocks(program, layout)) {
    const auto &[cost, uses] =
        (recompute == Recompute::None ? kept : replayed)[block++];
    Span span{cost.seconds(),  cost.portBytes,   cost.temporaryBytes,
              cost.savedBytes, cost.passedBytes, cost.savedLongerBytes};
    for (const BucketUse &use : uses) {
      const BucketCost &bucket = *buckets[use.bucket];
      span.fixedBytes += bucket.memory.totalBytes();
      span.temporaryBytes +=
          2 * (bucket.gatheredBytes + bucket.unscatteredBytes);
    }
    layers[layer].add(span);
  }
  return layers;
}

} // namespace

std::vector<int64_t> cutByCost(const Chain &chain, const Layout &layout,
                               const SlottedTimetable &timetable) {
  const Pipeline &pipeline = timetable.timetable.pipeline();
  std::vector<Span> layers =
      measureLayers(chain, layout, pipeline.lastPhase() == Phase::Weights);
  int64_t count = std::ssize(layers), stages = pipeline.parts();
  const Device &device = chain.prices.cluster.device;
  Boundary widest =
      std::ranges::max(chain.boundaries, {}, &Boundary::forwardBytes);

  // best[n] is the best way to put the first n layers into the stages so far.
  constexpr Score kNone{std::numeric_limits<int64_t>::max()};
  std::vector<Score> best(count + 1, kNone);
  best[0] = {};
  std::vector<std::vector<int64_t>> taken(stages,
                                          std::vector<int64_t>(count + 1));
  for (int64_t stage = 0; stage < stages; ++stage) {
    const Slots &slots = timetable.slots[stage];
    int64_t room = (device.memoryBytes - device.reservedBytes -
                    overheadBytes(chain.prices)) /
                       pipeline.chunks -
                   slots.bytesOf(widest, widest);
    std::vector<Score> next(count + 1, kNone);
    for (int64_t end = stage + 1; end <= count - (stages - 1 - stage); ++end) {
      Span span;
      for (int64_t begin = end - 1; begin >= stage; --begin) {
        span.add(layers[begin]);
        int64_t bytes =
            span.fixedBytes + span.temporaryBytes / pipeline.chunks +
            slots.saved * span.savedBytes + slots.passed * span.passedBytes +
            slots.savedLonger * span.savedLongerBytes;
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
