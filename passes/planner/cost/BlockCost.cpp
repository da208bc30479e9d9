#include "passes/planner/cost/BlockCost.h"
#include "passes/lower/Arena.h"

#include <algorithm>
#include <set>

namespace kerf::planner {
namespace {

/// Steps through a routine as the lowered program would, pricing each op and
/// noting how long each buffer lives.
class RoutineWalk {
public:
  RoutineWalk(const PriceList &prices, const std::vector<Strategy> &strategies)
      : prices(prices), program(prices.program), strategies(strategies) {}

  BlockCost run(const Routine &routine) && {
    for (int op : routine.ops) {
      ++now;
      backward = program.ops[op].backward;
      visit(program.ops[op], strategies[op]);
    }
    // The caller holds a routine's arguments and results for as long as it
    // runs.
    for (int tensor : routine.results)
      for (size_t buffer : held.at(tensor).buffers)
        buffers[buffer].isBoundary = true;

    std::vector<ArenaBuffer> frames[2];
    int64_t boundaryBytes[2] = {0, 0};
    for (const Buffer &buffer : buffers) {
      if (buffer.isSaved)
        cost.savedBytes += alignedBytes(buffer.bytes);
      else if (buffer.isBoundary)
        boundaryBytes[buffer.backward] += alignedBytes(buffer.bytes);
      else
        frames[buffer.backward].push_back(buffer);
    }
    cost.temporaryBytes = std::max(packArena(frames[0]) + boundaryBytes[0],
                                   packArena(frames[1]) + boundaryBytes[1]);
    return cost;
  }

private:
  struct Buffer : ArenaBuffer {
    bool backward = false, isSaved = false, isBoundary = false;
  };

  /// A tensor in one sharding: its own buffer, or those that its kernel will
  /// read.
  struct Held {
    Sharding sharding;
    std::vector<size_t> buffers;
    bool isFused = false;
  };

  size_t allocate(int64_t bytes, bool isBoundary = false) {
    buffers.push_back({{bytes, now, now}, backward, false, isBoundary});
    return buffers.size() - 1;
  }

  void use(const Held &value) {
    for (size_t index : value.buffers) {
      buffers[index].end = now;
      buffers[index].isSaved |= backward && !buffers[index].backward;
    }
  }

  const Held &fetch(int id, const Sharding &wanted) {
    const Tensor &tensor = program.tensors[id];
    auto [source, isArgument] = held.try_emplace(id, Held{wanted, {}});
    if (isArgument && tensor.role != Tensor::Role::External)
      source->second.buffers = {
          allocate(PriceList::bytesOf(tensor, wanted), true)};
    const Held &from = source->second;
    if (from.sharding == wanted)
      return from;

    auto [copy, isNew] = resharded.try_emplace({id, wanted}, Held{wanted, {}});
    if (isNew) {
      ReshardPrice price = prices.priceOf(tensor, from.sharding, wanted);
      (backward ? cost.backward : cost.forward) += price;
      use(from);
      allocate(price.scratchBytes +
               (from.isFused ? PriceList::bytesOf(tensor, from.sharding) : 0));
      copy->second.buffers = {allocate(price.resultBytes)};
    }
    return copy->second;
  }

  void visit(const Op &op, const Strategy &strategy) {
    (backward ? cost.backward : cost.forward) += prices.priceOf(op, strategy);
    std::set<size_t> read;
    bool readsFused = false;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      Sharding sharding = op.rule.operandSharding(strategy, i);
      const Held &operand = fetch(op.operands[i], sharding);
      use(operand);
      read.insert(operand.buffers.begin(), operand.buffers.end());
      readsFused |= operand.isFused;
      if (op.copiesOperands ||
          (op.kind != Op::Kind::Stream && masks(op, strategy, i)))
        allocate(PriceList::bytesOf(program.tensors[op.operands[i]], sharding));
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Tensor &tensor = program.tensors[op.results[i]];
      Held result{op.rule.resultSharding(strategy, i),
                  {read.begin(), read.end()}};
      int64_t bytes = PriceList::bytesOf(tensor, result.sharding);
      if (op.kind == Op::Kind::View)
        result.isFused = readsFused;
      else if (tensor.role == Tensor::Role::Fused)
        result.isFused = true;
      else
        result.buffers = {allocate(bytes)};
      if (op.copiesOperands)
        allocate(bytes);
      held[op.results[i]] = std::move(result);
    }
  }

  /// Whether the padding of an operand is zeroed, into a copy, before it is
  /// summed.
  bool masks(const Op &op, const Strategy &strategy, size_t operand) const {
    if (program.tensors[op.operands[operand]].role == Tensor::Role::External)
      return false;
    return std::ranges::any_of(op.rule.factors, [&](const Factor &factor) {
      return factor.kind == FactorKind::Reduction &&
             factor.size % sizeOf(strategy.axesOf(factor.name)) != 0 &&
             std::ranges::count(op.rule.operands[operand],
                                std::string(1, factor.name));
    });
  }

  const PriceList &prices;
  const Program &program;
  const std::vector<Strategy> &strategies;
  BlockCost cost;
  int64_t now = 0;
  bool backward = false;
  std::vector<Buffer> buffers;
  std::map<int, Held> held;
  std::map<std::pair<int, Sharding>, Held> resharded;
};

} // namespace

ChainCost priceBlocks(const PriceList &prices,
                      const std::vector<Strategy> &choices) {
  const Program &program = prices.program;
  std::vector<Strategy> strategies;
  strategies.reserve(program.ops.size());
  for (const Op &op : program.ops)
    strategies.push_back(prices.strategyOf(op, choices[op.decision]));
  auto wantedBy = [&](int op, int operand) {
    return program.ops[op].rule.operandSharding(strategies[op], operand);
  };

  std::vector<BlockCost> routines;
  routines.reserve(program.routines.size());
  for (const Routine &routine : program.routines)
    routines.push_back(RoutineWalk(prices, strategies).run(routine));
  ChainCost chain{{}, std::vector<Boundary>(program.blocks.size())};
  for (const Block &block : program.blocks)
    chain.blocks.push_back(routines[block.routine]);

  // The last boundary that each tensor of each block has crossed: it crosses
  // each once.
  std::map<std::pair<int, int>, int> reached;
  for (const Transfer &transfer : program.transfers) {
    const Tensor &tensor = program.tensors[transfer.tensor];
    Sharding from = program.ops[tensor.op].rule.resultSharding(
        strategies[tensor.op], tensor.result);
    ReshardPrice price =
        prices.priceOf(tensor, from, wantedBy(transfer.op, transfer.operand));
    bool backward = program.ops[transfer.op].backward;
    int64_t bytes = PriceList::bytesOf(tensor, from);
    BlockCost &user = chain.blocks[transfer.toBlock];
    (backward ? user.backward : user.forward) += price;
    // The tensor as it came stands beside its resharded copy, or the gradients'
    // sum.
    if (price.resultBytes > 0 || transfer.isSummed)
      user.temporaryBytes += alignedBytes(bytes) + price.scratchBytes;

    int &last = reached
                    .try_emplace({transfer.fromBlock, transfer.tensor},
                                 transfer.fromBlock)
                    .first->second;
    for (int step = backward ? -1 : 1; (transfer.toBlock - last) * step > 0;
         last += step) {
      Boundary &boundary = chain.boundaries[backward ? last - 1 : last];
      (backward ? boundary.backwardBytes : boundary.forwardBytes) += bytes;
      (backward ? boundary.backwardHeldBytes : boundary.forwardHeldBytes) +=
          alignedBytes(bytes);
      if (last != transfer.fromBlock)
        chain.blocks[last].temporaryBytes += alignedBytes(bytes);
    }
  }

  for (const Port &port : program.ports) {
    const Op &op = program.ops[port.op];
    chain.blocks[port.block].portBytes +=
        prices.microBatches * alignedBytes(PriceList::bytesOf(
                                  program.tensors[op.operands[port.operand]],
                                  wantedBy(port.op, port.operand)));
  }
  return chain;
}

} // namespace kerf::planner
