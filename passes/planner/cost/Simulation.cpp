#include "passes/planner/cost/Simulation.h"
#include "passes/lower/Arena.h"
#include "passes/state/BucketLayout.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kerf::planner {

int64_t overheadBytes(const PriceList &prices) {
  // Indices, the learning rate and the loss. An index on the batch's axes takes
  // a slot more for each micro-batch.
  constexpr int64_t kScalarBytes = 4096;
  bool isMeasured =
      prices.program.train && prices.program.framework.kernels.measuresNorm;
  int64_t normBytes = isMeasured ? 4 * kRowsInSum + alignedBytes(4) : 0;
  return prices.program.setupBytes + kScalarBytes + normBytes +
         alignedBytes(1) * prices.microBatches;
}

Pipeline pipelineOf(const PriceList &prices, const Layout &layout) {
  return {layout.schedule,      layout.pp,
          layout.chunks,        prices.microBatches,
          prices.program.train, prices.program.framework.overlap.messages};
}

std::vector<BlockPlace> placeBlocks(const Program &program,
                                    const Layout &layout) {
  std::vector<BlockPlace> places;
  places.reserve(program.blocks.size());
  int64_t part = 0, taken = 0;
  for (const Block &block : program.blocks) {
    if (block.isLayer && ++taken > layout.stages[part]) {
      ++part;
      taken = 1;
    }
    bool isKept = !block.isLayer || layout.stages[part] - taken < layout.kept;
    places.push_back({part, isKept ? Recompute::None : layout.recompute});
  }
  return places;
}

Simulation::Simulation(const PricedChain &priced, const Layout &layout)
    : chain(priced.chain), prices(priced.prices),
      framework(prices.program.framework), layout(layout),
      pipeline(pipelineOf(prices, layout)),
      bucketCosts(priced.bucketCosts(layout)), parts(pipeline.parts()),
      stages(pipeline.stages) {
  this->layout.overlap =
      chain.overlapOf(pipeline.lastPhase() == Phase::Weights);
  addParts();
  addBuckets();
}

void Simulation::addParts() {
  bool defers = pipeline.lastPhase() == Phase::Weights;
  const std::vector<Chain::Link> &kept = chain.links(Recompute::None, defers),
                                 &replayed =
                                     chain.links(layout.recompute, defers);
  const std::vector<Block> &blocks = prices.program.blocks;
  links.reserve(blocks.size());
  for (const BlockPlace &place : placeBlocks(prices.program, layout)) {
    size_t block = links.size();
    links.push_back(&(place.recompute == Recompute::None
                          ? kept
                          : replayed)[blocks[block].kind]);
    Part &part = parts[place.part];
    if (part.end == 0)
      part.begin = block;
    part.end = block + 1;
    part.blocks.append(links.back()->cost);
  }

  for (int64_t index = 0; index < std::ssize(parts); ++index) {
    Part &part = parts[index];
    int64_t stage = pipeline.stageOf(index);
    // The stage's previous part has sent to the same neighbours.
    const Part *earlier =
        index > pipeline.stages ? &parts[index - pipeline.stages] : nullptr;
    if (index > 0) {
      part.before = chain.boundaries[blocks[part.begin - 1].kind];
      if (!framework.saving.allocatesLate) {
        part.blocks.savedBytes -= links[part.begin]->cost.arrivedBytes;
        part.blocks.savedLongerBytes -=
            links[part.begin]->cost.arrivedLongerBytes;
      }
      part.sendBackward =
          earlier && earlier->before.backwardBytes == part.before.backwardBytes
              ? earlier->sendBackward
              : messagePrice(index, index - 1, part.before.backwardBytes);
    }
    if (index + 1 < std::ssize(parts)) {
      part.after = chain.boundaries[blocks[part.end - 1].kind];
      part.sendForward =
          earlier && earlier->after.forwardBytes == part.after.forwardBytes
              ? earlier->sendForward
              : messagePrice(index, index + 1, part.after.forwardBytes);
    }
    if (layout.zero >= 2)
      for (Phase phase : kPhases)
        if (phase <= pipeline.lastPhase())
          addZeroTraffic(part, stages[stage], phase);
  }
}

Price Simulation::messagePrice(int64_t fromPart, int64_t toPart,
                               int64_t bytes) const {
  int64_t shares = framework.scattersMessages && !layout.sp ? layout.tp : 1;
  Price price = prices.sendPrice(pipeline.stageOf(fromPart),
                                 pipeline.stageOf(toPart), bytes / shares);
  if (shares > 1 && bytes > 0)
    price += prices.collectivePrice(ReshardStep::Kind::AllGather,
                                    {{kTensorAxis, 1, shares}}, bytes);
  // Only a stage with several parts has other work to do meanwhile.
  if (framework.overlap.activations && layout.chunks > 1)
    price.communicationSeconds *= prices.cluster.device.overlapSlowdown;
  return price;
}

/// What the buckets' collectives add to the kernels that they run beside.
double Simulation::exposedSeconds(double laneSeconds,
                                  double hidingSeconds) const {
  return framework.overlap.buckets
             ? std::max(prices.cluster.device.overlapSlowdown * laneSeconds,
                        laneSeconds - hidingSeconds)
             : laneSeconds;
}

Simulation::Transit Simulation::transitOf(const Chain::Link &link,
                                          Phase phase) const {
  Transit transit;
  for (const BucketUse &use : link.buckets) {
    const BucketCost &cost = bucketCosts[use.bucket];
    if (use.reads[phase]) {
      transit.gather += cost.gather;
      transit.weightBytes += cost.gatheredBytes;
    }
    if (use.writes[phase]) {
      transit.scatter += cost.scatter;
      transit.gradientBytes += cost.unscatteredBytes;
    }
  }
  return transit;
}

/// While a block that has buckets in transit runs, the background lane gathers
/// the next such block's weights and scatters the last one's gradients.
void Simulation::addZeroTraffic(Part &part, Stage &stage, Phase phase) const {
  llvm::SmallVector<int64_t, 64> gathered, unscattered;
  Price &total = part.blocks.prices[phase];
  double hidingSeconds = 0, scatterSeconds = 0, laneSeconds = 0;
  const Chain::Link *previous = nullptr;
  Transit transit;
  for (size_t i = part.begin; i < part.end; ++i) {
    const Chain::Link &link =
        *links[phase == Phase::Forward ? i : part.begin + part.end - 1 - i];
    if (std::exchange(previous, &link) != &link)
      transit = transitOf(link, phase);
    const auto &[gather, scatter, weightBytes, gradientBytes] = transit;
    if (weightBytes + gradientBytes > 0) {
      laneSeconds += gather.communicationSeconds;
      total += {scatter.computeSeconds,
                exposedSeconds(laneSeconds, std::exchange(hidingSeconds, 0)),
                gather.sentBytes + scatter.sentBytes};
      laneSeconds = std::exchange(scatterSeconds, scatter.communicationSeconds);
      gathered.push_back(weightBytes);
      unscattered.push_back(gradientBytes);
    }
    if (!gathered.empty())
      hidingSeconds += link.cost.prices[phase].seconds();
  }
  total.communicationSeconds +=
      exposedSeconds(laneSeconds, hidingSeconds) + scatterSeconds;
  stage.gatheredBytes =
      std::max(stage.gatheredBytes, turnBufferBytes(gathered));
  stage.unscatteredBytes =
      std::max(stage.unscatteredBytes, turnBufferBytes(unscattered));
}

void Simulation::addBuckets() {
  std::vector<int64_t> lastHolder(chain.buckets.size(), -1);
  for (int64_t stage = 0; stage < pipeline.stages; ++stage)
    for (int64_t part = stage; part < pipeline.parts(); part += pipeline.stages)
      for (size_t i = parts[part].begin; i < parts[part].end; ++i)
        for (const BucketUse &use : links[i]->buckets) {
          const Bucket &bucket = chain.buckets[use.bucket];
          int64_t previous = bucket.isShared()
                                 ? std::exchange(lastHolder[use.bucket], stage)
                                 : -1;
          if (previous == stage)
            continue;
          stages[stage].state += bucketCosts[use.bucket].memory;
          if (previous >= 0 && bucket.kind.isTrained)
            ties.try_emplace(use.bucket, 1, previous)
                .first->second.push_back(stage);
        }
  for (size_t bucket = 0; bucket < chain.buckets.size(); ++bucket)
    if (chain.buckets[bucket].blocks.empty())
      stages.front().state += bucketCosts[bucket].memory;
}

/// In the order in which their gradients are complete.
std::vector<Simulation::Held>
Simulation::trainedBucketsOf(int64_t stage) const {
  std::vector<Held> held;
  double leadSeconds = 0;
  // The backward pass ends with the first block.
  for (int64_t part = stage; part < pipeline.parts(); part += pipeline.stages)
    for (size_t i = parts[part].begin; i < parts[part].end; ++i) {
      // From ZeRO 2 on, a scattered gradient arrives a block later.
      double late =
          layout.zero >= 2 && i > parts[part].begin
              ? links[i - 1]->cost.prices[pipeline.lastPhase()].seconds()
              : 0;
      for (const BucketUse &use : links[i]->buckets)
        if (const Bucket &bucket = chain.buckets[use.bucket];
            bucket.kind.isTrained &&
            !(bucket.isShared() &&
              std::ranges::count(held, use.bucket, &Held::bucket)))
          held.push_back({use.bucket, leadSeconds - late});
      leadSeconds += links[i]->cost.prices[pipeline.lastPhase()].seconds();
    }
  std::ranges::reverse(held);
  for (int bucket = 0; stage == 0 && bucket < std::ssize(chain.buckets);
       ++bucket)
    if (chain.buckets[bucket].blocks.empty() &&
        chain.buckets[bucket].kind.isTrained)
      held.push_back({bucket, 0});
  return held;
}

/// Kerf gives each part slots of its own. An allocator needs only as many as
/// the stage has in flight at one time, which under interleaving is fewer.
int64_t Simulation::savedBytesOf(int64_t stage,
                                 const SlottedTimetable &timetable) const {
  int64_t bytes = 0, slots = 0, leastBytes = parts[stage].blocks.savedBytes;
  for (int64_t i = stage; i < pipeline.parts(); i += pipeline.stages) {
    const Part &part = parts[i];
    Slots held = timetable.slots[i];
    bytes += held.bytesOf(part.blocks) +
             (framework.saving.allocatesLate ? Slots() : held)
                 .bytesOf(part.before, part.after);
    slots += held.saved;
    leastBytes = std::min(leastBytes, part.blocks.savedBytes);
  }
  if (!framework.saving.allocatesLate || layout.chunks == 1)
    return bytes;

  return bytes - std::max<int64_t>(0, slots - pipeline.interleavedLead(stage)) *
                     leastBytes;
}

Memory Simulation::memoryOf(int64_t index,
                            const SlottedTimetable &timetable) const {
  const Stage &stage = stages[index];
  Memory memory = stage.state;
  memory.weightBytes += stage.gatheredBytes;
  memory.gradientBytes += stage.unscatteredBytes;
  int64_t temporaryBytes = 0;
  for (int64_t i = index; i < pipeline.parts(); i += pipeline.stages) {
    memory.activationBytes += prices.microBatches * parts[i].blocks.portBytes;
    temporaryBytes = std::max(temporaryBytes, parts[i].blocks.temporaryBytes);
  }
  memory.activationBytes +=
      savedBytesOf(index, timetable) + temporaryBytes + overheadBytes(prices);
  // The trace only foresees what will be fused, and the packer is greedy: a
  // small difference can cost a buffer more. So temporaries get a margin.
  if (!framework.saving.allocatesLate)
    memory.activationBytes +=
        std::min(temporaryBytes / 4, memory.totalBytes() / 50);
  memory.reservedBytes =
      prices.cluster.device.reservedBytes +
      std::llround(framework.saving.cachedShare * real(memory.activationBytes));
  return memory;
}

int64_t Simulation::peakBytes(const SlottedTimetable &timetable) const {
  int64_t peak = 0;
  for (int64_t stage = 0; stage < pipeline.stages; ++stage)
    peak = std::max(peak, memoryOf(stage, timetable).totalBytes());
  return peak;
}

/// A stage cannot start before the first micro-batch has reached it. After its
/// last backward pass, that micro-batch must go all the way back.
double Simulation::leastSeconds() const {
  double least = 0, aheadSeconds = 0;
  for (int64_t stage = 0; stage < pipeline.stages; ++stage) {
    double seconds = aheadSeconds;
    for (int64_t part = stage; part < pipeline.parts(); part += pipeline.stages)
      seconds += real(prices.microBatches) * parts[part].blocks.seconds();
    least = std::max(least, seconds);
    const Part &first = parts[stage];
    aheadSeconds += first.sendForward.seconds() +
                    (pipeline.lastPhase() == Phase::Weights
                         ? first.blocks.prices[Phase::Forward].seconds()
                         : first.blocks.seconds());
  }
  return least;
}

/// Takes each stage from the end of its work to the end of the step. A bucket
/// is updated once the background lane has reduced it, and then handed round in
/// that lane. The buckets that stages share come last. If the gradient's norm
/// has a pass of its own, that takes the update's place, and all updates wait
/// for it.
double Simulation::finish(std::vector<double> clocks,
                          std::vector<Price> &totals) const {
  std::vector<double> lanes(clocks.size());
  auto waitUntil = [&](int64_t stage, double time) {
    totals[stage].communicationSeconds += std::max(0.0, time - clocks[stage]);
    clocks[stage] = std::max(clocks[stage], time);
  };
  auto run = [&](int64_t stage, const Price &price) {
    totals[stage] += price;
    clocks[stage] += price.seconds();
  };
  auto start = [&](int64_t stage, double time, const Price &price) {
    if (!framework.overlap.buckets) {
      run(stage, price);
      return 0.0;
    }
    run(stage,
        {price.computeSeconds,
         prices.cluster.device.overlapSlowdown * price.communicationSeconds,
         price.sentBytes});
    if (price.communicationSeconds == 0)
      return 0.0;
    return lanes[stage] =
               std::max(lanes[stage], time) + price.communicationSeconds;
  };

  std::vector<std::pair<int64_t, const BucketCost *>> measured;
  auto update = [&](int64_t stage, const BucketCost &cost) {
    run(stage, cost.update);
    start(stage, clocks[stage], cost.publish);
  };
  auto complete = [&](int64_t stage, const BucketCost &cost) {
    if (!framework.kernels.measuresNorm)
      return update(stage, cost);
    run(stage, cost.measure);
    measured.emplace_back(stage, &cost);
  };

  std::map<int, BucketCost> tied;
  for (const auto &[bucket, holders] : ties)
    tied[bucket] =
        priceBucket(prices, layout, chain.buckets[bucket].kind, holders);
  for (int64_t stage = 0; stage < pipeline.stages; ++stage) {
    double end = clocks[stage];
    std::vector<std::pair<const BucketCost *, double>> reduced;
    for (const auto &[bucket, leadSeconds] : trainedBucketsOf(stage)) {
      auto tie = tied.find(bucket);
      const BucketCost &cost =
          tie == tied.end() ? bucketCosts[bucket] : tie->second;
      double done = start(stage, end - leadSeconds, cost.reduce);
      reduced.emplace_back(tie == tied.end() ? &cost : nullptr, done);
    }
    for (const auto &[cost, done] : reduced) {
      waitUntil(stage, done);
      if (cost)
        complete(stage, *cost);
    }
  }
  for (const auto &[bucket, holders] : ties) {
    double met = 0;
    for (int64_t stage : holders)
      met = std::max(met, clocks[stage]);
    for (int64_t stage : holders) {
      clocks[stage] = met;
      run(stage, tied[bucket].reduceAcrossStages);
      complete(stage, tied[bucket]);
    }
  }
  if (!measured.empty())
    std::ranges::fill(clocks, double{std::ranges::max(clocks)});
  for (const auto &[stage, cost] : measured)
    update(stage, *cost);
  for (int64_t stage = 0; stage < pipeline.stages; ++stage)
    waitUntil(stage,
              lanes[stage] -
                  (framework.overlap.weights
                       ? parts[stage].blocks.prices[Phase::Forward].seconds()
                       : 0));
  return std::ranges::max(clocks);
}

Plan Simulation::play(const SlottedTimetable &timetable,
                      Recording *recording) const {
  std::vector<PartSeconds> seconds;
  std::vector<Price> totals(pipeline.stages);
  for (int64_t index = 0; index < pipeline.parts(); ++index) {
    const Part &part = parts[index];
    const ByPhase<Price> &work = part.blocks.prices;
    seconds.push_back(
        {work[Phase::Forward].seconds(), work[Phase::Backward].seconds(),
         work[Phase::Weights].seconds(), part.sendForward.seconds(),
         part.sendBackward.seconds()});
    Price each{0, 0, part.sendForward.sentBytes + part.sendBackward.sentBytes};
    for (Phase phase : kPhases)
      each += work[phase];
    totals[pipeline.stageOf(index)] += each * prices.microBatches;
    if (recording)
      recording->parts.push_back(part.blocks);
  }

  std::vector<double> clocks;
  for (const StageSeconds &stage : kerf::play(
           timetable.timetable, seconds, prices.cluster.device.overlapSlowdown,
           recording ? &recording->spans : nullptr)) {
    totals[clocks.size()].communicationSeconds += stage.messages;
    clocks.push_back(stage.end);
  }
  if (std::optional<size_t> block = prices.program.lossBlock) {
    int64_t stage = pipeline.stageOf(
        std::ranges::upper_bound(parts, *block, {}, &Part::end) -
        parts.begin());
    Price sum = prices.collectivePrice(
        ReshardStep::Kind::AllReduce,
        join({{kDataAxis, 1, layout.dp}, {kContextAxis, 1, layout.cp}}), 4);
    totals[stage] += sum;
    clocks[stage] += sum.seconds();
  }

  Plan plan{layout,
            prices.microBatches,
            chain.choices,
            finish(std::move(clocks), totals),
            {},
            false};
  for (int64_t stage = 0; stage < pipeline.stages; ++stage)
    plan.stages.push_back(
        {totals[stage].computeSeconds, totals[stage].communicationSeconds,
         totals[stage].sentBytes, memoryOf(stage, timetable)});
  plan.chunkRows = chain.chunkRows;
  plan.fits = plan.peakBytes() <= prices.cluster.device.memoryBytes;
  return plan;
}

} // namespace kerf::planner
