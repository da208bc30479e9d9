#include "passes/planner/BlockKinds.h"

#include <algorithm>

namespace kerf::planner {

/// Whether more than one block uses it.
static bool isShared(const Parameter &parameter) {
  return std::ranges::any_of(parameter.uses, [&](const Parameter::Use &use) {
    return use.block != parameter.uses.front().block;
  });
}

/// Each block as a kind of its own.
static std::vector<BlockKind> describeBlocks(const Program &program) {
  std::vector<BlockKind> all(program.blocks.size());
  for (const Port &port : program.ports)
    all[port.block].ports.push_back(port);
  // The farthest that each tensor of each block has gone: it crosses each
  // boundary once.
  std::map<std::pair<int, int>, int> reached;
  for (const Transfer &transfer : program.transfers) {
    all[transfer.toBlock].transfers.push_back(transfer);
    bool backward = program.ops[transfer.op].backward;
    int &last = reached
                    .try_emplace({transfer.fromBlock, transfer.tensor},
                                 transfer.fromBlock)
                    .first->second;
    for (int step = backward ? -1 : 1; (transfer.toBlock - last) * step > 0;
         last += step) {
      (backward ? all[last - 1].crossingBackward : all[last].crossingForward)
          .push_back(transfer.tensor);
      if (last != transfer.fromBlock)
        all[last].passing.push_back(transfer.tensor);
    }
  }
  return all;
}

void findBlockKinds(Program &program) {
  // For each block, a row of numbers for each thing that tells it from others.
  using Traits = std::vector<std::array<int64_t, 4>>;
  enum Trait : uint8_t { Calls, Takes, Holds, Passes, Crosses, Owns, Shares };
  std::vector<Traits> traits(program.blocks.size());
  for (int index = 0; index < std::ssize(program.parameters); ++index) {
    const Parameter &parameter = program.parameters[index];
    bool shares = isShared(parameter);
    for (const Parameter::Use &use : parameter.uses)
      traits[use.block].push_back({shares ? Shares : Owns, use.op,
                                   shares ? index : parameter.uses.front().op,
                                   parameter.isTrained});
  }

  std::vector<BlockKind> all = describeBlocks(program);
  std::map<Traits, int> known;
  program.kinds.clear();
  for (int index = 0; index < std::ssize(all); ++index) {
    Block &block = program.blocks[index];
    BlockKind &kind = all[index];
    Traits &mine = traits[index];
    mine.push_back({Calls, block.routine, block.isLayer});
    for (const Transfer &transfer : kind.transfers)
      mine.push_back({Takes, transfer.tensor, transfer.op, transfer.isSummed});
    for (const Port &port : kind.ports)
      mine.push_back({Holds, port.op});
    for (int tensor : kind.passing)
      mine.push_back({Passes, tensor});
    for (int tensor : kind.crossingForward)
      mine.push_back({Crosses, tensor, 1});
    for (int tensor : kind.crossingBackward)
      mine.push_back({Crosses, tensor, -1});
    auto [entry, isNew] =
        known.try_emplace(std::move(mine), program.kinds.size());
    if (isNew)
      program.kinds.emplace_back(std::move(kind)).block = index;
    ++program.kinds[block.kind = entry->second].count;
  }

  program.distinctParameters.clear();
  for (int index = 0; index < std::ssize(program.parameters); ++index) {
    const Parameter &parameter = program.parameters[index];
    auto isFirst = [&](int block) {
      return program.kinds[program.blocks[block].kind].block == block;
    };
    if (parameter.uses.empty() || isShared(parameter) ||
        isFirst(parameter.uses.front().block))
      program.distinctParameters.push_back(index);
  }
}

} // namespace kerf::planner
