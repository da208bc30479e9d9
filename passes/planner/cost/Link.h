// One level of a cluster's wiring.

#ifndef KERF_PASSES_PLANNER_COST_LINK_H
#define KERF_PASSES_PLANNER_COST_LINK_H

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <optional>

namespace kerf {
class JsonObject;
} // namespace kerf

namespace kerf::planner {

/// A way to drive a link, which trades rate for latency.
struct Protocol {
  /// The part of the link's rate that it achieves.
  double share = 1;
  /// To start a collective, and to pass something on to the next device.
  double startSeconds = 0, hopSeconds = 0;
};

/// NCCL's. Every link has the first, which is the only one that MPI needs.
inline constexpr std::array kProtocolNames = {"simple", "ll128", "ll"};

struct Link {
  /// What a large message achieves, one way.
  double bytesPerSecond = 0;
  std::array<std::optional<Protocol>, kProtocolNames.size()> protocols = {
      Protocol{}};

  Protocol simple() const { return protocols[0].value_or(Protocol{}); }
};

/// Each device's link to the others in its node.
struct NodeLink : Link {
  /// How fast a collective copies a device's own part from its input to its
  /// output, and sums what arrives. Nothing if that adds no time.
  std::optional<double> copyBytesPerSecond, sumBytesPerSecond;
  /// An all-reduce in the node's switch.
  std::optional<Protocol> nvls;
};

// These throw `InputError`, also for a key that nothing has read.
Link readLink(JsonObject fields);
NodeLink readNodeLink(JsonObject fields);

nlohmann::ordered_json toJson(const Link &link);
nlohmann::ordered_json toJson(const NodeLink &link);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_LINK_H
