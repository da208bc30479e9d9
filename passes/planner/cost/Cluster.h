// The machines that a plan is for.

#ifndef KERF_PASSES_PLANNER_COST_CLUSTER_H
#define KERF_PASSES_PLANNER_COST_CLUSTER_H

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <optional>
#include <string>

namespace kerf::planner {

struct Device {
  std::string name;
  /// `sm_90` for a GPU, and empty for a CPU.
  std::string architecture;
  /// What a large GEMM achieves, and the data sheet's bf16 figure.
  double f32FlopsPerSecond = 0, bf16FlopsPerSecond = 0, peakFlopsPerSecond = 0;
  /// The size of m, n or k at which a GEMM reaches half of that rate.
  double gemmHalfRateSize = 0;
  /// Attention's rate as a share of a large GEMM's.
  double attentionEfficiency = 1;
  /// What a streaming kernel achieves, reads and writes together.
  double memoryBytesPerSecond = 0;
  double launchSeconds = 0;
  int64_t memoryBytes = 0;
  /// Taken by the driver and the libraries' workspaces.
  int64_t reservedBytes = 0;

  bool isGpu() const { return !architecture.empty(); }
};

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
