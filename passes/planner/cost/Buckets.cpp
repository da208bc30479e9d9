#include "passes/planner/cost/Buckets.h"
#include "passes/lower/Arena.h"
#include "passes/state/BucketLayout.h"

#include <cmath>

namespace kerf::planner {

using Kind = ReshardStep::Kind;

const Strategy &choiceOf(const Program &program, const Parameter &parameter,
                         const std::vector<Strategy> &choices) {
  static const Strategy kWhole;
  return parameter.uses.empty()
             ? kWhole
             : choices[program.ops[parameter.uses.front().op].decision];
}

char bankedFactorOf(const Program &program, const Parameter &parameter) {
  if (program.ep == 1 || parameter.uses.empty())
    return 0;
  const Op &op = program.ops[parameter.uses.front().op];
  return program.decisions[op.decision].banked;
}

Sharding shardingOf(const Program &program, const Parameter &parameter,
                    const Strategy &choice) {
  if (parameter.uses.empty())
    return Sharding::replicated(parameter.shape.size());
  const Op &op = program.ops[parameter.uses.front().op];
  Strategy strategy{choice.splits, {}};
  if (char banked = bankedFactorOf(program, parameter))
    strategy.splits[banked] = {{kDataAxis, 1, program.ep}};
  return op.rule.operandSharding(strategy, 0);
}

void BucketKind::add(const Shape &shape, const Sharding &sharding) {
  int64_t local = sharding.localElements(shape);
  elements = nextMemberStart(elements) + local;
  ++members;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    if (sharding.isPadded(shape, dim)) {
      paddedElements += local;
      break;
    }
}

/// A table's gradient is scattered, and the loss's block may run in chunks.
static bool needsZeros(const Program &program, const Parameter &parameter) {
  if (parameter.uses.size() != 1)
    return true;
  auto [block, entry] = parameter.uses.front();
  const Op &last =
      program.ops[program.decisions[program.ops[entry].decision].ops.back()];
  int maker = program.tensors[last.operands.front()].op;
  return block == program.lossBlock ||
         (maker >= 0 && program.ops[maker].kind == Op::Kind::Lookup);
}

std::vector<Bucket> formBuckets(const Program &program,
                                const std::vector<Strategy> &choices,
                                const std::vector<int> &parameters) {
  std::vector<Bucket> buckets;
  // By the first block that uses them.
  std::map<int, std::vector<size_t>> candidates;
  std::map<int, Sharding> shardings;
  std::vector<int> blocks;
  for (int index : parameters) {
    const Parameter &parameter = program.parameters[index];
    const Strategy &choice = choiceOf(program, parameter, choices);
    bool isBanked = bankedFactorOf(program, parameter) != 0;
    blocks.clear();
    for (const Parameter::Use &use : parameter.uses)
      blocks.push_back(use.block);
    blocks.erase(std::ranges::unique(blocks).begin(), blocks.end());

    std::vector<size_t> &near = candidates[blocks.empty() ? -1 : blocks[0]];
    auto found = std::ranges::find_if(near, [&](size_t i) {
      const BucketKind &kind = buckets[i].kind;
      return buckets[i].blocks == blocks && kind.partial == choice.partial &&
             kind.elementBytes == parameter.elementBytes &&
             kind.isTrained == parameter.isTrained && kind.isBanked == isBanked;
    });
    if (found == near.end()) {
      found = near.insert(near.end(), buckets.size());
      buckets.push_back({{.elementBytes = parameter.elementBytes,
                          .isTrained = parameter.isTrained,
                          .partial = choice.partial,
                          .isBanked = isBanked},
                         {},
                         blocks});
    }
    auto [sharding, isNew] = shardings.try_emplace(
        blocks.empty() ? ~index : parameter.uses.front().op);
    if (isNew)
      sharding->second = shardingOf(program, parameter, choice);
    buckets[*found].members.push_back(index);
    buckets[*found].kind.add(parameter.shape, sharding->second);
    buckets[*found].kind.needsZeros |= needsZeros(program, parameter);
  }
  return buckets;
}

BucketCost priceBucket(const PriceList &prices, const Layout &layout,
                       const BucketKind &bucket,
                       const std::vector<int64_t> &stages) {
  const Program &program = prices.program;
  Axes banks = bucket.isBanked ? layout.expertAxes() : Axes();
  Axes owners = layout.zero == 3 || bucket.isTrained
                    ? without(layout.zeroAxes(), banks)
                    : Axes();
  int64_t zero = owners.empty() ? 0 : layout.zero;
  int64_t chunk = chunkElements(bucket.elements, sizeOf(owners)),
          whole = chunk * sizeOf(owners);

  const Framework &framework = program.framework;
  bool isMeasured = framework.kernels.measuresNorm && bucket.isTrained;
  // The optimizer then takes whole rows.
  auto bufferBytes = [&](int64_t elementBytes, int64_t elements) {
    return alignedBytes(elementBytes *
                        (isMeasured ? nextMemberStart(elements) : elements));
  };
  const Framework::Saving &saving = framework.saving;
  int64_t gradientBytes = std::max(saving.gradientBytes, bucket.elementBytes),
          reducedBytes = std::max(saving.reducedBytes, bucket.elementBytes);
  bool hasMasters = program.train && bucket.elementBytes < 4;

  BucketCost cost;
  Memory &memory = cost.memory;
  if (zero < 3 || !hasMasters || !saving.gathersMasters)
    memory.weightBytes =
        bufferBytes(bucket.elementBytes, zero == 3 ? chunk : whole);
  // In training, even a frozen parameter is saved with every bit that it came
  // with.
  memory.optimizerBytes =
      bufferBytes(4, chunk) *
      (hasMasters + (bucket.isTrained ? program.optimizerStates : 0));
  Price gather = prices.collectivePrice(Kind::AllGather, owners,
                                        bucket.elementBytes * whole);
  if (zero == 3) {
    cost.gather = gather;
    cost.gatheredBytes = bucket.elementBytes * whole;
  }
  if (!bucket.isTrained)
    return cost;

  memory.gradientBytes = bufferBytes(gradientBytes, zero >= 2 ? chunk : whole);
  Price scatter =
      prices.collectivePrice(Kind::ReduceScatter, owners, reducedBytes * whole);
  if (zero > 0 && bucket.paddedElements > 0)
    scatter += prices.streamPrice(8 * bucket.paddedElements);
  // What one GEMM or kernel writes whole need not start from zeros.
  bool isOverwritten = framework.isKerf() && !bucket.needsZeros;
  if (zero >= 2) {
    // Its chunk is added to the step's.
    cost.scatter = scatter;
    if (!isOverwritten)
      cost.scatter += prices.streamPrice(reducedBytes * whole);
    cost.scatter +=
        prices.streamPrice((reducedBytes + 2 * gradientBytes) * chunk);
    cost.unscatteredBytes = reducedBytes * whole;
  } else {
    cost.reduce = scatter;
  }
  Axes partial = unite(
      {{kDataAxis, 1, layout.dp / sizeOf(banks)}, {kContextAxis, 1, layout.cp}},
      bucket.partial);
  (stages.size() > 1 ? cost.reduceAcrossStages : cost.reduce) +=
      prices.collectivePrice(Kind::AllReduce, without(partial, owners),
                             reducedBytes * chunk, stages);

  // The gradient is zeroed, and then read by a kernel that reads and writes the
  // state. Without ZeRO, other frameworks have one for each member.
  if (!isOverwritten || zero >= 2 || prices.microBatches > 1)
    cost.update = prices.streamPrice(memory.gradientBytes);
  cost.update += prices.streamPrice(
      std::llround(framework.kernels.updatePasses *
                   real((gradientBytes + 2 * bucket.elementBytes) * chunk +
                        2 * memory.optimizerBytes)));
  if (layout.dp * layout.cp > 1)
    memory.gradientBytes += saving.bucketBytes * whole;
  if (isMeasured) {
    int64_t rows = ceilDiv(chunk, kBucketAlignment);
    memory.optimizerBytes += 2 * alignedBytes(rows) + 4 * (rows / kRowsInSum);
    cost.measure = prices.streamPrice(gradientBytes * chunk);
    if (zero == 0 && bucket.paddedElements > 0)
      cost.measure += prices.streamPrice(8 * bucket.paddedElements);
  } else if (zero == 0) {
    cost.update += prices.streamPrice(0) * (bucket.members - 1);
  }
  if (zero < 3)
    cost.publish = gather;
  return cost;
}

} // namespace kerf::planner
