// The machines that a plan is for.

#ifndef KERF_PASSES_PLANNER_COST_CLUSTER_H
#define KERF_PASSES_PLANNER_COST_CLUSTER_H

#include "passes/planner/cost/Device.h"

#include <cstdint>
#include <optional>
#include <string>

namespace kerf::planner {

struct Link {
  /// What a large collective achieves, one way.
  double bytesPerSecond = 0;
  /// To start a collective, and for each hop of its ring.
  double startSeconds = 0, hopSeconds = 0;
};

struct Cluster {
  /// As the user gave it, such as `h100:64`.
  std::string name;
  Device device;
  int64_t devices = 1;
  int64_t devicesPerNode = 1;
  /// Each device's link to the others in its node.
  Link nodeLink;
  /// Each of a node's network cards.
  Link network;
  int64_t networkCards = 1;
};

/// `spec` is `PRESET:COUNT`, `local` or a JSON file; `network` and `memory` are
/// the flags of those names. Throws `InputError`.
Cluster readCluster(const std::string &spec,
                    const std::optional<std::string> &network = std::nullopt,
                    const std::optional<std::string> &memory = std::nullopt);

/// A cluster file. `source` names it in errors.
Cluster clusterFromJson(const nlohmann::ordered_json &json,
                        const std::string &source);
nlohmann::ordered_json toJson(const Cluster &cluster);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_CLUSTER_H
