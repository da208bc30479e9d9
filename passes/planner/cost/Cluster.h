// The machines that a plan is for.

#ifndef KERF_PASSES_PLANNER_COST_CLUSTER_H
#define KERF_PASSES_PLANNER_COST_CLUSTER_H

#include "passes/planner/cost/Device.h"
#include "passes/planner/cost/Link.h"

#include <cstdint>
#include <optional>
#include <string>

namespace kerf::planner {

inline constexpr int64_t kMostDevices = int64_t{1} << 20;

/// Nodes that reach each other at their cards' full rate, and the rest of the
/// cluster through fewer links.
struct Pod {
  int64_t nodes = 1;
  /// The bandwidth of a pod's cards over that of its links to other pods.
  double oversubscription = 1;
  /// What a hop to another pod takes on top of the network's.
  double hopSeconds = 0;
};

/// Ranks fill one node after another, and nodes one pod after another.
struct Cluster {
  /// As the user gave it, such as `h100:64`.
  std::string name;
  Device device;
  int64_t devices = 1;
  int64_t devicesPerNode = 1;
  NodeLink nodeLink;
  /// Each of a node's network cards.
  Link network;
  int64_t networkCards = 1;
  std::optional<Pod> pod;
};

/// `spec` is `PRESET:COUNT`, `local` or a JSON file; `network` and `memory` are
/// the flags of those names. Throws `InputError`.
Cluster readCluster(const std::string &spec,
                    const std::optional<std::string> &network = std::nullopt,
                    const std::optional<std::string> &memory = std::nullopt);

/// As `local`, but GPUs that have no preset get rates to be replaced by
/// measured ones.
Cluster guessLocalCluster();

/// A cluster file. `source` names it in errors.
Cluster clusterFromJson(const nlohmann::ordered_json &json,
                        const std::string &source);
nlohmann::ordered_json toJson(const Cluster &cluster);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_CLUSTER_H
