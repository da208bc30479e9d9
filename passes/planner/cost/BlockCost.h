// The time and memory of each block, once every op has its strategy.

#ifndef KERF_PASSES_PLANNER_COST_BLOCKCOST_H
#define KERF_PASSES_PLANNER_COST_BLOCKCOST_H

#include "passes/planner/cost/PriceList.h"

namespace kerf::planner {

/// For one micro-batch on one device.
struct BlockCost {
  Price forward, backward;
  /// Kept from the forward pass for the backward pass.
  int64_t savedBytes = 0;
  /// Needed only while the block runs.
  int64_t temporaryBytes = 0;
  /// Its inputs and outputs, which stay for the whole step.
  int64_t portBytes = 0;
};

/// What passes between a block and the next.
struct Boundary {
  int64_t forwardBytes = 0, backwardBytes = 0;
  /// The same, as buffers in the arena.
  int64_t forwardHeldBytes = 0, backwardHeldBytes = 0;
};

struct ChainCost {
  std::vector<BlockCost> blocks;
  /// After each block.
  std::vector<Boundary> boundaries;
};

ChainCost priceBlocks(const PriceList &prices,
                      const std::vector<Strategy> &choices);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_BLOCKCOST_H
