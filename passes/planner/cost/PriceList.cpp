#include "passes/planner/cost/PriceList.h"
#include "passes/lower/Arena.h"
#include "passes/planner/TaggedSums.h"
#include "passes/planner/cost/Arithmetic.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kerf::planner {

using Kind = ReshardStep::Kind;

Price Price::operator*(int64_t times) const {
  return {computeSeconds * real(times), communicationSeconds * real(times),
          sentBytes * times};
}

void ReshardPrice::append(const ReshardPrice &next) {
  *this += next;
  scratchBytes += alignedBytes(resultBytes) + next.scratchBytes;
  resultBytes = next.resultBytes;
  hiddenSeconds += next.hiddenSeconds;
  tensorSeconds += next.tensorSeconds;
  isImpossible |= next.isImpossible;
  crossesReplicas |= next.crossesReplicas;
  scatters |= next.scatters;
  makesPartial |= next.makesPartial;
}

PriceList::PriceList(const Program &program, const Cluster &cluster,
                     const Layout &layout)
    : program(program), cluster(cluster), layout(layout),
      microBatches(program.batch / (layout.dp * layout.micro)),
      mesh(layout.mesh()), network(cluster, mesh),
      taggedAxes(taggedAxesOf(program, layout)) {}

Strategy PriceList::strategyOf(const Op &op, const Strategy &choice) const {
  return planner::strategyOf(program, op, choice, taggedAxes);
}

int64_t PriceList::bytesOf(const Tensor &tensor, const Sharding &sharding) {
  return sharding.localElements(tensor.shape) * tensor.elementBytes;
}

/// The same, with no need of the sharding.
static int64_t localBytes(const Tensor &tensor, const TensorFactors &factors,
                          const Strategy &strategy) {
  int64_t bytes = tensor.elementBytes;
  for (size_t dim = 0; dim < factors.size(); ++dim) {
    int64_t parts = 1;
    for (char name : factors[dim])
      parts *= sizeOf(strategy.axesOf(name));
    bytes *= parts == 1 ? tensor.shape[dim] : ceilDiv(tensor.shape[dim], parts);
  }
  return bytes;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

double PriceList::trafficSeconds(double bytes) const {
  return bytes / cluster.device.memoryBytesPerSecond;
}

Price PriceList::streamPrice(int64_t bytes) const {
  return {cluster.device.launchSeconds + trafficSeconds(real(bytes))};
}

double PriceList::spilledElements(const Op &op, const Strategy &strategy) {
  double elements = op.spillFactors.empty() ? 0 : 1;
  for (char name : op.spillFactors)
    elements *= real(op.rule.localSize(strategy, name));
  return elements;
}

/// The kernels that an op accounts for. SUMMAs are never joined.
static double launchesOf(const Op &op, const Strategy &strategy) {
  return op.launches * (strategy.grid.empty() ? op.joinedShare : 1);
}

/// Whether a GEMM does this sum, as far as the sum's own strategy tells: no
/// collective can come between them if the tensor axis is idle, or splits only
/// their columns, or leaves both partial.
static bool isDoneByGemm(const Op &op, const Strategy &strategy, int64_t tp) {
  if (op.joinedShare == 0)
    return tp == 1 || (usesAxis(strategy.partial, kTensorAxis) &&
                       sizeOf(strategy.partial) == tp);
  if (op.epilogue != Op::Epilogue::Bias)
    return tp == 1 && op.epilogue == Op::Epilogue::Addend;
  int64_t parts = 1;
  for (const std::string &names : *std::ranges::min_element(
           op.rule.operands, {},
           [](const TensorFactors &dims) { return dims.size(); }))
    for (char name : names)
      parts *= sizeOf(strategy.axesOf(name));
  return parts == tp;
}

/// Of the GEMM that `op` is, or is a share of.
static GemmShape gemmShapeOf(const Program &program, const Op &op,
                             const Strategy &strategy) {
  // Its n, m and k are the factors that its lhs, rhs and result lack.
  const TensorFactors *tensors[] = {&op.rule.operands[0], &op.rule.operands[1],
                                    &op.rule.results[0]};
  const Decision &decision = program.decisions[op.decision];
  std::array<int64_t, 4> sizes = {1, 1, 1, 1};
  std::array<bool, 4> isRow = {};
  size_t widened = 3;
  for (const Factor &factor : op.rule.factors) {
    std::string_view name(&factor.name, 1);
    size_t side = 0;
    while (side < 3 && std::ranges::count(*tensors[side], name))
      ++side;
    sizes[side] *= op.rule.localSize(strategy, factor.name);
    for (const TensorFactors *tensor : tensors)
      isRow[side] |= !tensor->empty() && tensor->back() == name;
    if (decision.columns.starts_with(factor.name))
      widened = side;
  }
  GemmShape shape{real(sizes[3]), real(sizes[1]), real(sizes[0]),
                  real(sizes[2]), program.tensors[op.operands[0]].elementBytes};
  *std::array{&shape.n, &shape.m, &shape.k, &shape.count}[widened] /=
      launchesOf(op, strategy);
  // An expert multiplies only its own rows, of those that are used.
  if (!decision.slots.empty()) {
    double &rows = op.rule.results[0].size() == op.rule.operands[0].size()
                       ? shape.m
                       : shape.k;
    rows = std::max(1.0, rows * op.flopsPerPoint / 2);
  }
  if (decision.weightOp < 0 || !program.framework.kernels.padsParameters)
    for (size_t side = 0; side < 3; ++side)
      shape.isAligned &=
          !isRow[side] || sizes[side] * shape.elementBytes % 16 == 0;
  return shape;
}

bool PriceList::isUnalignedGemm(const Op &op, const Strategy &strategy) const {
  return op.kind == Op::Kind::Gemm && cluster.device.unalignedEfficiency < 1 &&
         !gemmShapeOf(program, op, strategy).isAligned;
}

double PriceList::arithmeticSeconds(const Op &op,
                                    const Strategy &strategy) const {
  if (op.kind == Op::Kind::Gemm) {
    GemmShape shape = gemmShapeOf(program, op, strategy);
    // Each expert has a kernel of its own.
    double kernels = program.decisions[op.decision].slots.empty()
                         ? 1
                         : std::exchange(shape.count, 1);
    return launchesOf(op, strategy) *
           (kernels * gemmSeconds(cluster.device, shape) +
            (kernels - 1) * cluster.device.launchSeconds);
  }
  // Its second operand is [batch, keys, heads, width].
  const Tensor &keys = program.tensors[op.operands[1]];
  AttentionShape shape{1,
                       op.flopsPerPoint,
                       keys.shape[1],
                       keys.shape.back(),
                       keys.elementBytes,
                       op.backward};
  for (const Factor &factor : op.rule.factors)
    shape.points *= real(op.rule.localSize(strategy, factor.name));
  // Values of another width are a factor of their own: count the mean width.
  if (int64_t width = program.tensors[op.operands[2]].shape.back();
      width != shape.width) {
    double excess = 2 * real(width * shape.width) / real(width + shape.width);
    shape.points /= excess;
    shape.flopsPerPoint *= excess;
  }
  const Framework::Kernels &kernels = program.framework.kernels;
  double seconds = attentionSeconds(cluster.device, shape, kernels.attention);
  return kernels.attention == Framework::Kernels::Attention::Plain
             ? seconds
             : seconds / kernels.attentionShare;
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
  // An op with a load passes over the sorted rows that hold no token. Those
  // have more dimensions than the experts' weights, and start with a slot.
  const Decision &decision = program.decisions[op.decision];
  auto usedBytes = [&](const Tensor &tensor,
                       const TensorFactors &dims) -> int64_t {
    int64_t bytes = localBytes(tensor, dims, strategy);
    bool isSorted = decision.load < 1 && dims.size() > 3 &&
                    dims[0].size() == 1 &&
                    decision.slots.find(dims[0]) != std::string::npos;
    return isSorted ? std::llround(decision.load * real(bytes)) : bytes;
  };
  auto operandBytes = [&](size_t i) {
    return usedBytes(program.tensors[op.operands[i]], op.rule.operands[i]);
  };
  auto resultBytes = [&](size_t i) {
    return usedBytes(program.tensors[op.results[i]], op.rule.results[i]);
  };
  int64_t readBytes = 0, writtenBytes = 0;
  for (size_t i = 0; i < op.operands.size(); ++i)
    if (!op.isAtHand[i])
      readBytes += operandBytes(i);
  for (size_t i = 0; i < op.results.size(); ++i)
    if (program.tensors[op.results[i]].role != Tensor::Role::Fused)
      writtenBytes += resultBytes(i);

  double ownSeconds = launchesOf(op, strategy) * cluster.device.launchSeconds +
                      trafficSeconds(spilledElements(op, strategy) *
                                     (op.backward ? op.spill.backwardBytes
                                                  : op.spill.forwardBytes));
  switch (op.kind) {
  case Op::Kind::Gemm:
  case Op::Kind::Attention: {
    // One that writes no result reads a gradient, and writes that.
    int64_t bytes =
        readBytes + (writtenBytes > 0 ? writtenBytes : 2 * resultBytes(0));
    double seconds = ownSeconds + std::max(arithmeticSeconds(op, strategy),
                                           trafficSeconds(real(bytes)));
    std::vector<Axes> moves = op.rule.steppedAxes(strategy);
    if (moves.empty())
      return {seconds};
    Price price = summaPrice(
        moves, {operandBytes(0), operandBytes(1), resultBytes(0)}, seconds);
    // A gradient that has been reduced is added by a kernel, not by the GEMM;
    // and products are summed in f32, which a narrower result is made from.
    if (writtenBytes == 0)
      price += streamPrice(3 * resultBytes(0));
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
    // The kernel that makes a fused term has been charged for adding it.
    const Tensor &term = program.tensors[op.operands[0]];
    if (term.role == Tensor::Role::Fused)
      return {};
    int64_t sumBytes =
        readBytes / term.elementBytes * program.framework.saving.reducedBytes;
    return {ownSeconds + trafficSeconds(real(readBytes + 2 * sumBytes))};
  }
  default: {
    double seconds =
        ownSeconds + trafficSeconds(op.passes * real(readBytes + writtenBytes));
    if (!isDoneByGemm(op, strategy, layout.tp))
      return {seconds};
    // The GEMM reads an addend, and the next kernel has to read the sum.
    int passes = (op.epilogue == Op::Epilogue::Addend) + op.handsOn;
    return {std::min(seconds, trafficSeconds(real(passes * resultBytes(0))))};
  }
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
  double seconds = network.collectiveSeconds(kind, axes, bytes, stages);
  int64_t perNode = cluster.devicesPerNode;
  if (program.framework.networkShare < 1 &&
      (stages.size() > 1 ? layout.devices() > perNode
                         : std::ranges::any_of(
                               axes,
                               [&](const AxisPart &part) {
                                 return mesh.strideOf(part) * part.size >
                                        perNode;
                               })))
    seconds /= program.framework.networkShare;
  return {0, seconds, sentBytes(kind, ranks, bytes)};
}

bool PriceList::overlapsBothPasses(const ReshardStep &step) const {
  // A GEMM is cut into pieces around gathers and scatters, not an all-reduce.
  return program.framework.overlap.activations &&
         (layout.sp || !usesAxis(step.axes, kTensorAxis));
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
  price.crossesReplicas =
      usesAxis(without(step.axes, layout.expertAxes()), kDataAxis);
  if (price.isImpossible)
    return price;
  int64_t bytes =
      bufferElements(step, tensor.shape, before) * tensor.elementBytes;
  price += collectivePrice(step.kind, step.axes, bytes);
  // Between sources and banks only the used rows travel, though all of them
  // may.
  if (step.kind == Kind::AllToAll && tensor.op >= 0 &&
      tensor.shape.size() > 3 && step.axes == layout.expertAxes()) {
    double load = program.decisions[program.ops[tensor.op].decision].load;
    price.communicationSeconds =
        collectivePrice(step.kind, step.axes, std::llround(load * real(bytes)))
            .communicationSeconds;
  }
  // A reshard's price cannot depend on its pass. Where only the backward pass
  // overlaps, each collective gets half of the discount, and `Chain` settles.
  double share = overlapsBothPasses(step)             ? 1
                 : program.framework.overlap.backward ? 0.5
                                                      : 0;
  price.hiddenSeconds =
      share * price.communicationSeconds * (1 - cluster.device.overlapSlowdown);
  price.communicationSeconds -= price.hiddenSeconds;
  if (share == 0 && program.framework.overlap.products &&
      step.kind != Kind::AllToAll && step.kind != Kind::Permute &&
      withoutAxis(step.axes, kTensorAxis).empty())
    price.tensorSeconds = price.communicationSeconds;
  // Libraries put first the dimension that they split, and so pack nothing.
  if (program.framework.kernels.fusion != Framework::Kernels::Fusion::Compiler)
    return price;
  for (int64_t elements : scratchElements(step, tensor.shape, before)) {
    price += streamPrice(2 * elements * tensor.elementBytes);
    price.scratchBytes += alignedBytes(elements * tensor.elementBytes);
  }
  return price;
}

Price PriceList::sendPrice(int64_t fromStage, int64_t toStage,
                           int64_t bytes) const {
  if (bytes == 0)
    return {};
  return {0, network.messageSeconds(fromStage, toStage, bytes), bytes};
}

} // namespace kerf::planner
