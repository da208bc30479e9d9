#include "passes/planner/search/StageCut.h"
#include "passes/planner/cost/Simulation.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kerf::planner {

std::vector<int64_t> cutEvenly(int64_t layers, int64_t stages) {
  std::vector<int64_t> counts(stages, layers / stages);
  int64_t extra = layers % stages;
  for (int64_t i = 0; i < extra; ++i)
    ++counts[(stages - extra) / 2 + i];
  return counts;
}

std::vector<std::vector<int64_t>> listEvenCuts(const Program &program,
                                               int64_t parts) {
  int64_t layers = program.layers(), last = layers / parts;
  std::vector<std::vector<int64_t>> cuts = {cutEvenly(layers, parts)};
  if (parts == 1)
    return cuts;
  auto block = program.blocks.rbegin();
  double flops = 0;
  for (; !block->isLayer; ++block)
    flops += flopsOf(program, program.routines[block->routine]);
  if (double each = flopsOf(program, program.routines[block->routine]);
      each > 0)
    last -= std::llround(std::min(real(last - 1), flops / each));
  // The extra layers go to the stages in turn, and to the last one last.
  std::vector<int64_t> counts(parts, (layers - last) / (parts - 1));
  counts.back() = last;
  for (int64_t part = parts - 2, extra = (layers - last) % (parts - 1);
       extra > 0; --part, --extra)
    ++counts[part];
  if (counts != cuts.front())
    cuts.push_back(std::move(counts));
  return cuts;
}

namespace {

/// Sums over layers, each with the blocks that stay with it.
struct Sums {
  double seconds = 0;
  int64_t fixedBytes = 0, savedBytes = 0;
};

class Cutter {
public:
  Cutter(const PricedChain &priced, const Layout &layout, int64_t memoryBytes)
      : pipeline(pipelineOf(priced.prices, layout)) {
    measure(priced, layout);
    int64_t messageBytes =
        std::ranges::max(priced.chain.boundaries, {}, &Boundary::forwardBytes)
            .forwardBytes;
    roomBytes = memoryBytes - priced.prices.cluster.device.reservedBytes -
                overheadBytes(priced.prices) - 4 * messageBytes;
  }

  std::vector<int64_t> run() && {
    double seconds = sums.back().seconds;
    if (!fill(seconds, roomBytes)) {
      double most = real(bytesOf(0, 0, layers())) + 1;
      roomBytes =
          std::llround(leastThat(real(roomBytes), most, [&](double bytes) {
            return fill(seconds, std::llround(bytes));
          }));
    }
    fill(leastThat(seconds / real(pipeline.parts() + 1), seconds,
                   [&](double limit) { return fill(limit, roomBytes); }),
         roomBytes);
    return std::move(counts);
  }

private:
  void measure(const PricedChain &priced, const Layout &layout) {
    bool defers = pipeline.lastPhase() == Phase::Weights, hasLayer = false;
    const std::vector<BucketCost> &buckets = priced.bucketCosts(layout);
    const std::vector<Chain::Link> &links =
        priced.chain.links(layout.recompute, defers);
    const std::vector<Block> &blocks = priced.prices.program.blocks;
    sums.reserve(blocks.size() + 1);
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (blocks[i].isLayer && std::exchange(hasLayer, true)) {
        sums.push_back(sums.back());
        temporaryBytes.push_back(0);
      }
      const Chain::Link &link = links[blocks[i].kind];
      Sums &sum = sums.back();
      sum.seconds += link.cost.seconds();
      sum.fixedBytes += pipeline.microBatches * link.cost.portBytes;
      sum.savedBytes += link.cost.savedBytes + link.cost.savedLongerBytes;
      int64_t temporary = link.cost.temporaryBytes;
      for (const BucketUse &use : link.buckets) {
        const BucketCost &bucket = buckets[use.bucket];
        sum.fixedBytes += bucket.memory.totalBytes();
        temporary += 2 * (bucket.gatheredBytes + bucket.unscatteredBytes);
      }
      temporaryBytes.back() = std::max(temporaryBytes.back(), temporary);
    }
    if (layers() > 2)
      innerTemporaryBytes = *std::max_element(temporaryBytes.begin() + 1,
                                              temporaryBytes.end() - 1);
  }

  int64_t layers() const { return std::ssize(temporaryBytes); }

  /// Near enough to cut by, and far cheaper than a timetable.
  int64_t inFlight(int64_t part) const {
    if (!pipeline.train)
      return 1;
    int64_t stages = pipeline.stages, ahead = stages - pipeline.stageOf(part);
    if (pipeline.kind == ScheduleKind::GPipe)
      ahead = pipeline.microBatches;
    else if (pipeline.kind == ScheduleKind::ZeroBubble)
      ahead = stages;

    return std::min(ahead, pipeline.microBatches);
  }

  int64_t bytesOf(int64_t part, int64_t begin, int64_t end) const {
    return sums[end].fixedBytes - sums[begin].fixedBytes +
           inFlight(part) * (sums[end].savedBytes - sums[begin].savedBytes) +
           std::max({innerTemporaryBytes, temporaryBytes[begin],
                     temporaryBytes[end - 1]});
  }

  /// Gives each part all the layers that it can take, from the last part, which
  /// has the least in flight. Says whether all are within the limits.
  bool fill(double seconds, int64_t bytes) {
    counts.resize(pipeline.parts());
    bool isWithin = true;
    for (int64_t part = pipeline.parts() - 1, end = layers(); part >= 0;
         --part) {
      auto isOver = [&](int64_t begin) {
        return sums[end].seconds - sums[begin].seconds > seconds ||
               bytesOf(part, begin, end) > bytes;
      };
      int64_t begin = part;
      for (int64_t last = part == 0 ? 0 : end - 1; begin < last;)
        if (int64_t middle = (begin + last) / 2; isOver(middle))
          begin = middle + 1;
        else
          last = middle;
      isWithin &= !isOver(begin);
      counts[part] = end - begin;
      end = begin;
    }
    return isWithin;
  }

  template <typename Test>
  static double leastThat(double low, double high, Test passes) {
    constexpr double kPrecision = 1e-3;
    while (high - low > kPrecision * std::abs(high)) {
      double middle = (low + high) / 2;
      (passes(middle) ? high : low) = middle;
    }
    return high;
  }

  Pipeline pipeline;
  /// Before each layer, and after the last.
  std::vector<Sums> sums = std::vector<Sums>(2);
  std::vector<int64_t> temporaryBytes = {0};
  int64_t innerTemporaryBytes = 0, roomBytes = 0;
  std::vector<int64_t> counts;
};

} // namespace

std::vector<int64_t> cutByCost(const PricedChain &priced, const Layout &layout,
                               int64_t memoryBytes) {
  return Cutter(priced, layout, memoryBytes).run();
}

} // namespace kerf::planner
