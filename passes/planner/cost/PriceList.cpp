#include "passes/planner/cost/PriceList.h"
#include "passes/lower/Arena.h"

#include <algorithm>
#include <cmath>

namespace kerf::planner {

using Kind = ReshardStep::Kind;

static double real(int64_t count) { return static_cast<double>(count); }

Price &Price::operator+=(const Price &other) {
  computeSeconds += other.computeSeconds;
  communicationSeconds += other.communicationSeconds;
  sentBytes += other.sentBytes;
  return *this;
}

Price Price::operator*(double times) const {
  return {computeSeconds * times, communicationSeconds * times,
          sentBytes * times};
}

Strategy strategyOf(const Program &program, const Op &op,
                    const Strategy &choice, const Axes &batchAxes) {
  Strategy strategy;
  char batch = program.decisions[op.decision].batch;
  for (const Factor &factor : op.rule.factors) {
    const Axes &chosen = choice.axesOf(factor.name);
    if (Axes axes = factor.name == batch ? join(batchAxes, chosen) : chosen;
        !axes.empty())
      strategy.splits[factor.name] = std::move(axes);
  }
  if (op.takesPartial)
    strategy.partial = choice.partial;
  if (op.batchSumGroup && !batchAxes.empty()) {
    strategy.partial = unite(batchAxes, strategy.partial);
    strategy.linearGroup = *op.batchSumGroup;
  }
  return strategy;
}

PriceList::PriceList(const Program &program, const Cluster &cluster,
                     const Layout &layout)
    : program(program), cluster(cluster), layout(layout),
      microBatches(program.batch / (layout.dp * layout.micro)),
      mesh(layout.mesh()),
      batchAxes(
          join({{kDataAxis, 1, layout.dp}, {kMicroAxis, 1, microBatches}})) {}

Strategy PriceList::strategyOf(const Op &op, const Strategy &choice) const {
  return planner::strategyOf(program, op, choice, batchAxes);
}

int64_t PriceList::bytesOf(const Tensor &tensor, const Sharding &sharding) {
  return elementsOf(sharding.localShape(tensor.shape)) * tensor.elementBytes;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

double PriceList::streamSeconds(double bytes) const {
  return cluster.device.launchSeconds +
         bytes / cluster.device.memoryBytesPerSecond;
}

double PriceList::arithmeticSeconds(const Op &op,
                                    const Strategy &strategy) const {
  const Device &device = cluster.device;
  // A GEMM's m, n and k are the factors that its lhs, rhs and result lack.
  double points = 1, sizes[3] = {1, 1, 1};
  const TensorFactors *tensors[] = {&op.rule.operands[0], &op.rule.operands[1],
                                    &op.rule.results[0]};
  for (const Factor &factor : op.rule.factors) {
    double size = real(op.rule.localSize(strategy, factor.name));
    points *= size;
    for (int i = 0; i < 3; ++i)
      if (!std::ranges::count(*tensors[i], std::string(1, factor.name)))
        sizes[i] *= size;
  }
  double rate = program.tensors[op.operands[0]].elementBytes == 2
                    ? device.bf16FlopsPerSecond
                    : device.f32FlopsPerSecond;
  if (op.kind == Op::Kind::Attention)
    rate *= device.attentionEfficiency;
  else
    rate /= 1 + device.gemmHalfRateSize *
                    (1 / sizes[0] + 1 / sizes[1] + 1 / sizes[2]);
  return op.flopsPerPoint * points / rate;
}

Price PriceList::priceOf(const Op &op, const Strategy &strategy) const {
  if (op.kind == Op::Kind::View)
    return {};
  double readBytes = 0, writtenBytes = 0;
  auto operandBytes = [&](size_t i) {
    return real(bytesOf(program.tensors[op.operands[i]],
                        op.rule.operandSharding(strategy, i)));
  };
  for (size_t i = 0; i < op.operands.size(); ++i)
    if (!op.isAtHand[i])
      readBytes += operandBytes(i);
  for (size_t i = 0; i < op.results.size(); ++i)
    if (const Tensor &result = program.tensors[op.results[i]];
        result.role != Tensor::Role::Fused)
      writtenBytes +=
          real(bytesOf(result, op.rule.resultSharding(strategy, i)));

  double bandwidth = cluster.device.memoryBytesPerSecond;
  switch (op.kind) {
  case Op::Kind::Gemm:
  case Op::Kind::Attention:
    return {
        std::max(cluster.device.launchSeconds + arithmeticSeconds(op, strategy),
                 streamSeconds(readBytes + writtenBytes))};
  case Op::Kind::Lookup:
    // It touches only the rows that it is asked for, to read or to update them.
    return {streamSeconds(op.backward ? 3 * operandBytes(0) + writtenBytes
                                      : 2 * writtenBytes)};
  case Op::Kind::Accumulate: {
    int producer = program.tensors[op.operands[0]].op;
    bool isScatter =
        producer >= 0 && program.ops[producer].kind == Op::Kind::Lookup;
    return {isScatter ? 0 : 2 * operandBytes(0) / bandwidth};
  }
  default:
    // Only an op that writes ends a kernel.
    return {writtenBytes > 0 ? streamSeconds(readBytes + writtenBytes)
                             : readBytes / bandwidth};
  }
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

PriceList::Group PriceList::groupOf(const Axes &axes) const {
  Group group{sizeOf(axes), 1};
  int64_t perNode = cluster.devicesPerNode, inNode = 1;
  if (layout.dp * layout.tp * layout.pp <= perNode)
    return group;
  bool straddles = false;
  for (const AxisPart &part : axes) {
    int64_t stride = mesh.strideOf(part);
    inNode *= std::clamp<int64_t>(perNode / stride, 1, part.size);
    straddles |= perNode % (stride * part.size) != 0;
  }
  group.nodes =
      std::max<int64_t>(ceilDiv(group.ranks, inNode), straddles ? 2 : 1);
  return group;
}

Price PriceList::collectivePrice(Kind kind, Group group, int64_t bytes) const {
  if (group.ranks == 1)
    return {};
  double sent = real(sentBytes(kind, group.ranks, bytes));
  double rounds = kind == Kind::AllReduce ? 2 : 1;
  const Link &inner = cluster.nodeLink, &network = cluster.network;
  if (group.nodes == 1)
    return {0,
            inner.startSeconds +
                rounds * real(group.ranks - 1) * inner.hopSeconds +
                sent / inner.bytesPerSecond,
            sent};

  // A node's cards are shared among the groups that cross it together. A ring
  // enters and leaves each node once, whereas in an all-to-all every rank sends
  // its own data.
  double inNode = real(group.ranks) / real(group.nodes);
  double perDevice = network.bytesPerSecond * real(cluster.networkCards) /
                     real(cluster.devicesPerNode);
  double bandwidth = kind == Kind::AllToAll ? perDevice : perDevice * inNode;
  if (inNode > 1)
    bandwidth = std::min(bandwidth, inner.bytesPerSecond);
  // Over many nodes an all-reduce takes a tree, and with it fewer hops.
  double networkHops = real(group.nodes - 1),
         innerHops = real(group.ranks - group.nodes);
  if (kind == Kind::AllReduce) {
    networkHops = std::ceil(std::log2(real(group.nodes)));
    innerHops = inNode - 1;
  }
  return {0,
          network.startSeconds +
              rounds * (networkHops * network.hopSeconds +
                        innerHops * inner.hopSeconds) +
              sent / bandwidth,
          sent};
}

ReshardPrice PriceList::priceOf(const Tensor &tensor, const Sharding &from,
                                const Sharding &to) const {
  ReshardPrice price;
  const Sharding *before = &from;
  std::vector<ReshardStep> steps = reshard(tensor.shape, from, to);
  for (const ReshardStep &step : steps) {
    price.scratchBytes += price.resultBytes;
    price.resultBytes = bytesOf(tensor, step.result);
    bool onTensorAxis = usesAxis(step.axes, kTensorAxis);
    price.scatters |= onTensorAxis && step.kind == Kind::ReduceScatter;
    price.makesPartial |= onTensorAxis && step.kind == Kind::MakePartial;
    if (!step.communicates()) {
      price.computeSeconds += streamSeconds(2 * real(price.resultBytes));
    } else if (usesAxis(step.axes, kMicroAxis)) {
      price.isImpossible = true;
    } else {
      int64_t bytes =
          bufferElements(step, tensor.shape, *before) * tensor.elementBytes;
      price += collectivePrice(step.kind, groupOf(step.axes), bytes);
      // Chunks must lie one after another, unpadded; otherwise a kernel
      // rearranges them.
      Shape local = before->localShape(tensor.shape);
      for (int dim : {step.fromDim, step.toDim}) {
        if (dim < 0)
          continue;
        bool isInner = std::any_of(local.begin(), local.begin() + dim,
                                   [](int64_t n) { return n > 1; });
        bool isPadded = before->isPadded(tensor.shape, dim) ||
                        step.result.isPadded(tensor.shape, dim);
        for (bool copies : {isInner, isPadded})
          if (copies) {
            price.computeSeconds += streamSeconds(2 * real(bytes));
            price.scratchBytes += alignedBytes(bytes);
          }
      }
    }
    before = &step.result;
  }
  return price;
}

Price PriceList::sendPrice(int64_t fromStage, int64_t bytes) const {
  // The slowest pair of ranks sets the pace.
  int64_t perStage = layout.dp * layout.tp, perNode = cluster.devicesPerNode;
  bool crosses = fromStage * perStage / perNode !=
                 ((fromStage + 2) * perStage - 1) / perNode;
  const Link &link = crosses ? cluster.network : cluster.nodeLink;
  double share = crosses ? std::min(1.0, real(cluster.networkCards) /
                                             real(std::min(perStage, perNode)))
                         : 1;
  return {0,
          link.startSeconds + link.hopSeconds +
              real(bytes) / (link.bytesPerSecond * share),
          real(bytes)};
}

//===----------------------------------------------------------------------===//
// Parameters
//===----------------------------------------------------------------------===//

Sharding shardingOf(const Program &program, const Parameter &parameter,
                    const Strategy &choice) {
  if (parameter.uses.empty())
    return Sharding::replicated(parameter.shape.size());
  const Op &op = program.ops[parameter.uses.front().op];
  return op.rule.operandSharding({choice.splits, {}}, 0);
}

Memory PriceList::memoryOf(const Parameter &parameter,
                           const Strategy &choice) const {
  int64_t elements = elementsOf(
      shardingOf(program, parameter, choice).localShape(parameter.shape));
  int64_t f32Bytes = alignedBytes(4 * elements);
  Memory memory;
  memory.weightBytes = alignedBytes(parameter.elementBytes * elements);
  if (parameter.isTrained)
    memory.gradientBytes = f32Bytes;
  // In training, even a frozen parameter is saved with every bit that it came
  // with.
  memory.optimizerBytes =
      f32Bytes * ((program.train && parameter.elementBytes < 4) +
                  (parameter.isTrained ? program.optimizerStates : 0));
  return memory;
}

Price PriceList::updatePrice(const Parameter &parameter, const Strategy &choice,
                             const std::vector<int64_t> &stages) const {
  if (!parameter.isTrained)
    return {};
  Memory memory = memoryOf(parameter, choice);
  Group group = groupOf(join({{kDataAxis, 1, layout.dp}}, choice.partial));
  if (stages.size() > 1) {
    int64_t perStage = layout.dp * layout.tp, perNode = cluster.devicesPerNode;
    group.ranks *= std::ssize(stages);
    if (stages.front() * perStage / perNode !=
        ((stages.back() + 1) * perStage - 1) / perNode)
      group.nodes *= std::ssize(stages);
  }
  Price price =
      collectivePrice(Kind::AllReduce, group,
                      4 * elementsOf(shardingOf(program, parameter, choice)
                                         .localShape(parameter.shape)));
  // One kernel reads and writes the state, and another zeroes the gradient.
  price.computeSeconds =
      streamSeconds(2 * real(memory.weightBytes + memory.optimizerBytes)) +
      streamSeconds(2 * real(memory.gradientBytes));
  return price;
}

} // namespace kerf::planner
