#include "passes/planner/cost/Network.h"

#include <algorithm>
#include <cmath>

namespace kerf::planner {

using Kind = ReshardStep::Kind;

static double real(int64_t count) { return static_cast<double>(count); }

Network::Group Network::groupOf(const Axes &axes) const {
  Group group{sizeOf(axes), 1};
  int64_t perNode = cluster.devicesPerNode, inNode = 1;
  if (sizeOf(mesh.axes) <= perNode)
    return group;
  bool straddles = false;
  for (const AxisPart &part : axes) {
    int64_t stride = mesh.strideOf(part);
    inNode *= std::clamp<int64_t>(perNode / stride, 1, part.size);
    straddles |= perNode % (stride * part.size) != 0;
  }
  group.nodes =
      std::max<int64_t>(ceilDiv(group.ranks, inNode), straddles ? 2 : 1);
  return group;
}

bool Network::spansNodes(int64_t firstStage, int64_t lastStage) const {
  int64_t perStage = devicesPerStage(), perNode = cluster.devicesPerNode;
  return firstStage * perStage / perNode !=
         ((lastStage + 1) * perStage - 1) / perNode;
}

double Network::collectiveSeconds(Kind kind, Group group, int64_t sent) const {
  double rounds = kind == Kind::AllReduce ? 2 : 1;
  double hops = kind == Kind::Permute ? 1 : real(group.ranks - 1);
  const Link &inner = cluster.nodeLink, &network = cluster.network;
  if (group.nodes == 1)
    return inner.startSeconds + rounds * hops * inner.hopSeconds +
           real(sent) / inner.bytesPerSecond;

  // A node's cards are shared among the groups that cross it together. A ring
  // enters and leaves each node once, whereas in an all-to-all or a permute
  // every rank sends its own data.
  double inNode = real(group.ranks) / real(group.nodes);
  double perDevice = network.bytesPerSecond * real(cluster.networkCards) /
                     real(cluster.devicesPerNode);
  double bandwidth = kind == Kind::AllToAll || kind == Kind::Permute
                         ? perDevice
                         : perDevice * inNode;
  if (inNode > 1)
    bandwidth = std::min(bandwidth, inner.bytesPerSecond);
  // Over many nodes an all-reduce takes a tree, and with it fewer hops.
  double networkHops = std::min(hops, real(group.nodes - 1)),
         innerHops = hops - networkHops;
  if (kind == Kind::AllReduce) {
    networkHops = std::ceil(std::log2(real(group.nodes)));
    innerHops = inNode - 1;
  }
  return network.startSeconds +
         rounds *
             (networkHops * network.hopSeconds + innerHops * inner.hopSeconds) +
         real(sent) / bandwidth;
}

double Network::collectiveSeconds(Kind kind, const Axes &axes,
                                  int64_t bufferBytes,
                                  const std::vector<int64_t> &stages) const {
  Group group = groupOf(axes);
  if (stages.size() > 1) {
    group.ranks *= std::ssize(stages);
    if (spansNodes(stages.front(), stages.back()))
      group.nodes *= std::ssize(stages);
  }
  if (group.ranks == 1)
    return 0;
  return collectiveSeconds(kind, group,
                           sentBytes(kind, group.ranks, bufferBytes));
}

double Network::broadcastSeconds(const Axes &axes, int64_t bytes) const {
  return collectiveSeconds(Kind::AllGather, groupOf(axes), bytes);
}

double Network::messageSeconds(int64_t fromStage, int64_t toStage,
                               int64_t bytes) const {
  bool crosses =
      spansNodes(std::min(fromStage, toStage), std::max(fromStage, toStage));
  const Link &link = crosses ? cluster.network : cluster.nodeLink;
  int64_t senders = std::min(devicesPerStage(), cluster.devicesPerNode);
  double share =
      crosses ? std::min(1.0, real(cluster.networkCards) / real(senders)) : 1;
  return link.startSeconds + link.hopSeconds +
         real(bytes) / (link.bytesPerSecond * share);
}

} // namespace kerf::planner
