// How long collectives and messages take, when a mesh is laid over a cluster.
// docs/clusters.md has the formulas.

#ifndef KERF_PASSES_PLANNER_COST_NETWORK_H
#define KERF_PASSES_PLANNER_COST_NETWORK_H

#include "dialects/layout/Reshard.h"
#include "passes/planner/cost/Cluster.h"

namespace kerf::planner {

/// The fastest way to do something.
struct Transport {
  double seconds = 0;
  const char *algorithm = "", *protocol = "";
};

/// Every group of the mesh communicates at once, and the slowest sets the time.
/// More bytes never take less time, and k times the bytes never more than k
/// times as long.
class Network {
public:
  Network(const Cluster &cluster, Mesh mesh)
      : cluster(cluster), mesh(std::move(mesh)) {}

  /// `bufferBytes` are those of the larger buffer. With `stages`, the devices
  /// of all of those take part.
  Transport collective(ReshardStep::Kind kind, const Axes &axes,
                       int64_t bufferBytes,
                       const std::vector<int64_t> &stages = {}) const;
  /// A reduce takes as long.
  Transport broadcast(const Axes &axes, int64_t bytes) const;
  /// Each device of a stage sends `bytes` to its peer in another.
  Transport message(int64_t fromStage, int64_t toStage, int64_t bytes) const;

  double collectiveSeconds(ReshardStep::Kind kind, const Axes &axes,
                           int64_t bufferBytes,
                           const std::vector<int64_t> &stages = {}) const {
    return collective(kind, axes, bufferBytes, stages).seconds;
  }
  double broadcastSeconds(const Axes &axes, int64_t bytes) const {
    return broadcast(axes, bytes).seconds;
  }
  double messageSeconds(int64_t fromStage, int64_t toStage,
                        int64_t bytes) const {
    return message(fromStage, toStage, bytes).seconds;
  }

private:
  const Cluster &cluster;
  Mesh mesh;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_NETWORK_H
