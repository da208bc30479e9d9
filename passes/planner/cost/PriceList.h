// What each op, reshard and message costs under one mesh and micro-batch size.
// The search and the simulation read the same list.

#ifndef KERF_PASSES_PLANNER_COST_PRICELIST_H
#define KERF_PASSES_PLANNER_COST_PRICELIST_H

#include "dialects/layout/Reshard.h"
#include "passes/planner/Plan.h"
#include "passes/planner/Program.h"
#include "passes/planner/cost/Cluster.h"

namespace kerf::planner {

struct Price {
  double computeSeconds = 0, communicationSeconds = 0;
  double sentBytes = 0;

  double seconds() const { return computeSeconds + communicationSeconds; }
  Price &operator+=(const Price &other);
  Price operator*(double times) const;
};

struct ReshardPrice : Price {
  /// The buffers that it makes on the way, and the one that it ends in.
  int64_t scratchBytes = 0, resultBytes = 0;
  /// It would need a collective between micro-batches.
  bool isImpossible = false;
  /// What it does on the tensor axis.
  bool scatters = false, makesPartial = false;
};

class PriceList {
public:
  PriceList(const Program &program, const Cluster &cluster,
            const Layout &layout);

  /// An op's whole strategy, when its decision uses the tensor axis as `choice`
  /// says.
  Strategy strategyOf(const Op &op, const Strategy &choice) const;

  /// For one micro-batch.
  Price priceOf(const Op &op, const Strategy &strategy) const;
  ReshardPrice priceOf(const Tensor &tensor, const Sharding &from,
                       const Sharding &to) const;
  /// A message between neighbouring stages.
  Price sendPrice(int64_t fromStage, int64_t bytes) const;

  /// Once a step: reducing a parameter's gradient over its partial axes and
  /// over `stages`, and the optimizer's step.
  Price updatePrice(const Parameter &parameter, const Strategy &choice,
                    const std::vector<int64_t> &stages = {}) const;
  Memory memoryOf(const Parameter &parameter, const Strategy &choice) const;

  static int64_t bytesOf(const Tensor &tensor, const Sharding &sharding);

  const Program &program;
  const Cluster &cluster;
  const Layout layout;
  const int64_t microBatches;

private:
  /// The ranks of a collective, and the nodes that they lie in.
  struct Group {
    int64_t ranks = 1, nodes = 1;
  };
  Group groupOf(const Axes &axes) const;
  Price collectivePrice(ReshardStep::Kind kind, Group group,
                        int64_t bytes) const;
  double streamSeconds(double bytes) const;
  double arithmeticSeconds(const Op &op, const Strategy &strategy) const;

  Mesh mesh;
  Axes batchAxes;
};

/// An op's strategy: `choice`, and `batchAxes` on its batch factor or its
/// partial sum.
Strategy strategyOf(const Program &program, const Op &op,
                    const Strategy &choice, const Axes &batchAxes);

Sharding shardingOf(const Program &program, const Parameter &parameter,
                    const Strategy &choice);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_PRICELIST_H
