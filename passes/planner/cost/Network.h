// How long collectives and messages take, when a mesh is laid over a cluster.

#ifndef KERF_PASSES_PLANNER_COST_NETWORK_H
#define KERF_PASSES_PLANNER_COST_NETWORK_H

#include "dialects/layout/Reshard.h"
#include "passes/planner/cost/Cluster.h"

namespace kerf::planner {

/// Every group of the mesh communicates at once, and the slowest sets the time.
/// k times the bytes never take more than k times as long.
class Network {
public:
  Network(const Cluster &cluster, Mesh mesh)
      : cluster(cluster), mesh(std::move(mesh)) {}

  /// `bufferBytes` are those of the larger buffer. With `stages`, the devices
  /// of all of those take part.
  double collectiveSeconds(ReshardStep::Kind kind, const Axes &axes,
                           int64_t bufferBytes,
                           const std::vector<int64_t> &stages = {}) const;
  /// A reduce takes as long.
  double broadcastSeconds(const Axes &axes, int64_t bytes) const;
  /// Each device of a stage sends `bytes` to its peer in another.
  double messageSeconds(int64_t fromStage, int64_t toStage,
                        int64_t bytes) const;

private:
  /// The ranks of a collective, and the nodes that they lie in.
  struct Group {
    int64_t ranks = 1, nodes = 1;
  };
  Group groupOf(const Axes &axes) const;
  bool spansNodes(int64_t firstStage, int64_t lastStage) const;
  double collectiveSeconds(ReshardStep::Kind kind, Group group,
                           int64_t sent) const;
  int64_t devicesPerStage() const {
    return sizeOf(mesh.axes) / mesh.sizeOf(kStageAxis);
  }

  const Cluster &cluster;
  Mesh mesh;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_NETWORK_H
