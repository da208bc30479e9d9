#include "passes/planner/cost/PriceList.h"
#include "passes/lower/Arena.h"
#include "passes/planner/TaggedSums.h"

#include <algorithm>
#include <cmath>

namespace kerf::planner {

using Kind = ReshardStep::Kind;

Price &Price::operator+=(const Price &other) {
  computeSeconds += other.computeSeconds;
  communicationSeconds += other.communicationSeconds;
  sentBytes += other.sentBytes;
  return *this;
}

Price Price::operator*(int64_t times) const {
  return {computeSeconds * real(times), communicationSeconds * real(times),
          sentBytes * times};
}

PriceList::PriceList(const Program &program, const Cluster &cluster,
                     const Layout &layout)
    : program(program), cluster(cluster), layout(layout),
      microBatches(program.batch / (layout.dp * layout.micro)),
      network(cluster, layout.mesh()),
      taggedAxes(taggedAxesOf(program, layout)) {}

Strategy PriceList::strategyOf(const Op &op, const Strategy &choice) const {
  return planner::strategyOf(program, op, choice, taggedAxes);
}

int64_t PriceList::bytesOf(const Tensor &tensor, const Sharding &sharding) {
  return elementsOf(sharding.localShape(tensor.shape)) * tensor.elementBytes;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

Price PriceList::streamPrice(int64_t bytes) const {
  return {cluster.device.launchSeconds +
          real(bytes) / cluster.device.memoryBytesPerSecond};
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

/// The blocks of step t + 1 arrive, and the product of step t - 1 is summed,
/// while step t multiplies. All of them share one lane.
Price PriceList::summaPrice(const std::vector<Axes> &moves,
                            const std::array<int64_t, 3> &blockBytes,
                            double gemmSeconds) const {
  Price price;
  int64_t steps = 1;
  double laneSeconds = 0;
  for (size_t i = 0; i < moves.size(); ++i) {
    if (moves[i].empty())
      continue;
    steps = sizeOf(moves[i]);
    // Each device has one turn as the end of a broadcast's or a reduce's ring.
    laneSeconds += network.broadcastSeconds(moves[i], blockBytes[i]);
    price.sentBytes += (steps - 1) * blockBytes[i];
  }
  price.computeSeconds = real(steps) * gemmSeconds;
  price.communicationSeconds =
      laneSeconds + real(steps - 1) * std::max(0.0, laneSeconds - gemmSeconds);
  return price;
}

Price PriceList::priceOf(const Op &op, const Strategy &strategy) const {
  if (op.kind == Op::Kind::View)
    return {};
  auto operandBytes = [&](size_t i) {
    return bytesOf(program.tensors[op.operands[i]],
                   op.rule.operandSharding(strategy, i));
  };
  auto resultBytes = [&](size_t i) {
    return bytesOf(program.tensors[op.results[i]],
                   op.rule.resultSharding(strategy, i));
  };
  int64_t readBytes = 0, writtenBytes = 0;
  for (size_t i = 0; i < op.operands.size(); ++i)
    if (!op.isAtHand[i])
      readBytes += operandBytes(i);
  for (size_t i = 0; i < op.results.size(); ++i)
    if (program.tensors[op.results[i]].role != Tensor::Role::Fused)
      writtenBytes += resultBytes(i);

  double bandwidth = cluster.device.memoryBytesPerSecond;
  switch (op.kind) {
  case Op::Kind::Gemm:
  case Op::Kind::Attention: {
    double seconds =
        std::max(cluster.device.launchSeconds + arithmeticSeconds(op, strategy),
                 streamPrice(readBytes + writtenBytes).seconds());
    std::vector<Axes> moves = op.rule.steppedAxes(strategy);
    if (moves.empty())
      return {seconds};
    Price price = summaPrice(
        moves, {operandBytes(0), operandBytes(1), resultBytes(0)}, seconds);
    // A gradient that has been reduced is added by a kernel, not by the GEMM;
    // and products are summed in f32, which a narrower result is made from.
    if (writtenBytes == 0)
      price += streamPrice(resultBytes(0));
    else if (moves[2].empty() &&
             program.tensors[op.results[0]].elementBytes < 4)
      price += streamPrice(3 * writtenBytes);
    return price;
  }
  case Op::Kind::Lookup:
    // It touches only the rows that it is asked for, to read or to update them.
    return streamPrice(op.backward ? 3 * operandBytes(0) + writtenBytes
                                   : 2 * writtenBytes);
  case Op::Kind::Accumulate: {
    int producer = program.tensors[op.operands[0]].op;
    bool isScatter =
        producer >= 0 && program.ops[producer].kind == Op::Kind::Lookup;
    return {isScatter ? 0 : real(2 * operandBytes(0)) / bandwidth};
  }
  default:
    // Only an op that writes ends a kernel.
    return writtenBytes > 0 ? streamPrice(readBytes + writtenBytes)
                            : Price{real(readBytes) / bandwidth};
  }
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

Price PriceList::collectivePrice(Kind kind, const Axes &axes, int64_t bytes,
                                 const std::vector<int64_t> &stages) const {
  int64_t ranks = sizeOf(axes) * std::max<int64_t>(std::ssize(stages), 1);
  if (ranks == 1)
    return {};
  return {0, network.collectiveSeconds(kind, axes, bytes, stages),
          sentBytes(kind, ranks, bytes)};
}

ReshardPrice PriceList::priceOf(const Tensor &tensor, const Sharding &before,
                                const ReshardStep &step) const {
  ReshardPrice price;
  price.resultBytes = bytesOf(tensor, step.result);
  bool onTensorAxis = usesAxis(step.axes, kTensorAxis);
  price.scatters = onTensorAxis && step.kind == Kind::ReduceScatter;
  price.makesPartial = onTensorAxis && step.kind == Kind::MakePartial;
  if (!step.communicates()) {
    price += streamPrice(2 * price.resultBytes);
    return price;
  }
  price.isImpossible = usesAxis(step.axes, kMicroAxis);
  price.crossesReplicas = usesAxis(step.axes, kDataAxis);
  if (price.isImpossible)
    return price;
  price += collectivePrice(step.kind, step.axes,
                           bufferElements(step, tensor.shape, before) *
                               tensor.elementBytes);
  for (int64_t elements : scratchElements(step, tensor.shape, before)) {
    price += streamPrice(2 * elements * tensor.elementBytes);
    price.scratchBytes += alignedBytes(elements * tensor.elementBytes);
  }
  return price;
}

ReshardPrice PriceList::priceOf(const Tensor &tensor, const Sharding &from,
                                const Sharding &to) const {
  ReshardPrice total;
  const Sharding *before = &from;
  std::vector<ReshardStep> steps = reshard(tensor.shape, from, to);
  for (const ReshardStep &step : steps) {
    ReshardPrice price = priceOf(tensor, *before, step);
    total += price;
    total.scratchBytes += alignedBytes(total.resultBytes) + price.scratchBytes;
    total.resultBytes = price.resultBytes;
    total.isImpossible |= price.isImpossible;
    total.crossesReplicas |= price.crossesReplicas;
    total.scatters |= price.scatters;
    total.makesPartial |= price.makesPartial;
    before = &step.result;
  }
  return total;
}

Price PriceList::sendPrice(int64_t fromStage, int64_t toStage,
                           int64_t bytes) const {
  if (bytes == 0)
    return {};
  return {0, network.messageSeconds(fromStage, toStage, bytes), bytes};
}

} // namespace kerf::planner
