// What each op, collective and message costs under one mesh and micro-batch
// size. The search and the simulation read the same list.

#ifndef KERF_PASSES_PLANNER_COST_PRICELIST_H
#define KERF_PASSES_PLANNER_COST_PRICELIST_H

#include "dialects/layout/Reshard.h"
#include "passes/planner/Plan.h"
#include "passes/planner/Program.h"
#include "passes/planner/cost/Network.h"

namespace kerf::planner {

struct Price {
  double computeSeconds = 0;
  /// The part that compute does not hide.
  double communicationSeconds = 0;
  int64_t sentBytes = 0;

  double seconds() const { return computeSeconds + communicationSeconds; }
  Price &operator+=(const Price &other) {
    computeSeconds += other.computeSeconds;
    communicationSeconds += other.communicationSeconds;
    sentBytes += other.sentBytes;
    return *this;
  }
  Price operator*(int64_t times) const;
};

struct ReshardPrice : Price {
  /// The buffers that it makes on the way, and the one that it ends in.
  int64_t scratchBytes = 0, resultBytes = 0;
  /// What has been taken off its time, in the hope that kernels hide it.
  double hiddenSeconds = 0;
  /// Its time in gathers and sums on the tensor axis, which `overlap` acts on.
  double tensorSeconds = 0;
  /// It would need a collective between micro-batches.
  bool isImpossible = false;
  /// It needs one between replicas, beyond those that share out the experts.
  bool crossesReplicas = false;
  /// What it does on the tensor axis.
  bool scatters = false, makesPartial = false;

  void append(const ReshardPrice &next);
};

class PriceList {
public:
  PriceList(const Program &program, const Cluster &cluster,
            const Layout &layout);

  /// An op's whole strategy, when its decision uses the tensor axis as `choice`
  /// says.
  Strategy strategyOf(const Op &op, const Strategy &choice) const;

  /// For one micro-batch. A SUMMA's price has its broadcasts and reductions.
  Price priceOf(const Op &op, const Strategy &strategy) const;
  ReshardPrice priceOf(const Tensor &tensor, const Sharding &before,
                       const ReshardStep &step) const;

  /// Whether it is a GEMM that is slow for the alignment of its rows.
  bool isUnalignedGemm(const Op &op, const Strategy &strategy) const;
  /// Whether the framework runs this collective beside kernels in either pass.
  bool overlapsBothPasses(const ReshardStep &step) const;
  /// `bytes` are those of its larger buffer. With `stages`, the devices of all
  /// of those take part.
  Price collectivePrice(ReshardStep::Kind kind, const Axes &axes, int64_t bytes,
                        const std::vector<int64_t> &stages = {}) const;
  /// A reduce takes as long.
  double broadcastSeconds(const Axes &axes, int64_t bytes) const {
    return network.broadcastSeconds(axes, bytes);
  }
  Price sendPrice(int64_t fromStage, int64_t toStage, int64_t bytes) const;
  /// A kernel that reads and writes so many bytes in all.
  Price streamPrice(int64_t bytes) const;

  static int64_t bytesOf(const Tensor &tensor, const Sharding &sharding);
  /// The elements to which an op's `spill` applies.
  static double spilledElements(const Op &op, const Strategy &strategy);

  const Program &program;
  const Cluster &cluster;
  const Layout layout;
  const int64_t microBatches;

private:
  double trafficSeconds(double bytes) const;
  double arithmeticSeconds(const Op &op, const Strategy &strategy) const;
  Price summaPrice(const std::vector<Axes> &moves,
                   const std::array<int64_t, 3> &blockBytes,
                   double gemmSeconds) const;

  Mesh mesh;
  Network network;
  ByTag<Axes> taggedAxes;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_PRICELIST_H
