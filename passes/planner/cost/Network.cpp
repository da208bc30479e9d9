// An algorithm says how many hops its longest chain has and how many bytes it
// sends, on each level of the cluster. One formula turns that into time.

#include "passes/planner/cost/Network.h"

#include "passes/planner/cost/Spread.h"

#include <algorithm>
#include <cmath>

namespace kerf::planner {

using Kind = ReshardStep::Kind;

namespace {
/// Where a group's ranks are.
struct Group {
  int64_t size;
  Spread overNodes, overPods;

  double ranks() const { return static_cast<double>(size); }
  double nodes() const { return static_cast<double>(overNodes.domains); }
  double pods() const { return static_cast<double>(overPods.domains); }
  double ranksPerNode() const { return ranks() / nodes(); }
};

struct ByLevel {
  double inNode = 0, betweenNodes = 0, betweenPods = 0;
};

struct Algorithm {
  const char *name;
  /// A hop between pods also counts as one between nodes.
  ByLevel hops;
  /// What a device sends in its node, and a group out of a node and of a pod.
  ByLevel bytes;
  /// What a device copies for itself, and adds up.
  double copiedBytes = 0, summedBytes = 0;
  /// Whether the data starts at one end of the chain, so that most links wait
  /// while it fills and drains.
  bool isPipelined = false;
};
} // namespace

//===----------------------------------------------------------------------===//
// Algorithms
//===----------------------------------------------------------------------===//

/// `passes` times along all the ranks, which enters each node and pod once.
static ByLevel chainHops(const Group &group, double passes) {
  return {passes * (group.ranks() - group.nodes()),
          passes * (group.nodes() - 1), passes * (group.pods() - 1)};
}

static Algorithm ring(Kind kind, const Group &group, double bytes) {
  double passes = kind == Kind::AllReduce ? 2 : 1, own = bytes / group.ranks(),
         sent = passes * (bytes - own);
  return {.name = "ring",
          .hops = chainHops(group, passes),
          .bytes = {sent, sent, sent},
          .copiedBytes = own,
          .summedBytes = kind == Kind::AllGather ? 0 : bytes - own};
}

static Algorithm chain(const Group &group, double bytes) {
  return {.name = "chain",
          .hops = chainHops(group, 1),
          .bytes = {bytes, bytes, bytes},
          .isPipelined = true};
}

/// An all-reduce up and down a chain in each node and two binary trees of
/// nodes. Each tree carries half, and a node has children in at most one.
static Algorithm tree(const Group &group, double bytes) {
  auto hops = [](double domains) { return 2 * std::ceil(std::log2(domains)); };
  auto sent = [&](double domains) { return domains > 2 ? 2 * bytes : bytes; };
  return {.name = "tree",
          .hops = {2 * (group.ranksPerNode() - 1), hops(group.nodes()),
                   hops(group.pods())},
          .bytes = {2 * bytes, sent(group.nodes()), sent(group.pods())},
          .summedBytes = bytes,
          .isPipelined = true};
}

/// The tree, with the switch in place of a node's chain. A device sends it the
/// whole buffer to be summed, and then its own part of the sum.
static Algorithm switchTree(const Group &group, double bytes) {
  Algorithm algorithm = tree(group, bytes);
  algorithm.name = "nvls";
  algorithm.hops.inNode = 2;
  algorithm.bytes.inNode = bytes + bytes / group.ranksPerNode();
  algorithm.summedBytes = 0;
  return algorithm;
}

/// Each rank sends straight to the others.
static Algorithm direct(const Group &group, ByLevel bytes) {
  bool leavesNode = group.nodes() > 1;
  return {.name = "direct",
          .hops = {leavesNode ? 0.0 : 1.0, leavesNode ? 1.0 : 0.0,
                   group.pods() > 1 ? 1.0 : 0.0},
          .bytes = bytes};
}

static Algorithm allToAll(const Group &group, double bytes) {
  auto leaving = [&](double domains) {
    return group.ranks() / domains * (bytes - bytes / domains);
  };
  double own = bytes / group.ranks();
  Algorithm algorithm =
      direct(group, {bytes / group.nodes() - own, leaving(group.nodes()),
                     leaving(group.pods())});
  algorithm.copiedBytes = own;
  return algorithm;
}

/// At worst, every rank's peer is in another node.
static Algorithm permute(const Group &group, double bytes) {
  return direct(group, {bytes, group.ranksPerNode() * bytes,
                        group.ranks() / group.pods() * bytes});
}

//===----------------------------------------------------------------------===//
// Time
//===----------------------------------------------------------------------===//

/// The cards' worth of bandwidth that a group gets out of a node. A device
/// drives only the cards beside it, and the groups that leave share them all.
static double cardsOf(const Cluster &cluster, const Spread &spread) {
  double cards = real(cluster.networkCards),
         perDevice = std::max(1.0, cards / real(cluster.devicesPerNode));
  return std::min(real(spread.fewest) * perDevice, cards / real(spread.groups));
}

/// The levels work at once, so the busiest sets the pace.
static double streamSeconds(const Cluster &cluster, const Group &group,
                            const Algorithm &algorithm, const Protocol &inner,
                            const Protocol &outer) {
  const NodeLink &link = cluster.nodeLink;
  double seconds =
      algorithm.copiedBytes / link.copyBytesPerSecond.value_or(INFINITY) +
      algorithm.summedBytes / link.sumBytesPerSecond.value_or(INFINITY);
  if (group.ranksPerNode() > 1)
    seconds += algorithm.bytes.inNode / (link.bytesPerSecond * inner.share);
  double cardRate = cluster.network.bytesPerSecond * outer.share;
  if (group.nodes() > 1)
    seconds =
        std::max(seconds, algorithm.bytes.betweenNodes /
                              (cardRate * cardsOf(cluster, group.overNodes)));
  if (cluster.pod && group.pods() > 1) {
    double uplinks = real(cluster.pod->nodes * cluster.networkCards) /
                     cluster.pod->oversubscription;
    seconds = std::max(seconds, algorithm.bytes.betweenPods *
                                    real(group.overPods.groups) /
                                    (cardRate * uplinks));
  }
  return seconds;
}

static double secondsOf(const Cluster &cluster, const Group &group,
                        const Algorithm &algorithm, const Protocol &inner,
                        const Protocol &outer) {
  const ByLevel &hops = algorithm.hops;
  double start =
      std::max(inner.startSeconds, group.nodes() > 1 ? outer.startSeconds : 0);
  double latency =
      hops.inNode * inner.hopSeconds + hops.betweenNodes * outer.hopSeconds +
      (cluster.pod ? hops.betweenPods * cluster.pod->hopSeconds : 0);
  double stream = streamSeconds(cluster, group, algorithm, inner, outer);
  if (!algorithm.isPipelined)
    return start + latency + stream;
  // In c chunks, h hops take (h - 1 + c)(latency / h + stream / c). This is the
  // least over c, with the first chunk's own hop on top.
  double fill = latency * (1 - 1 / (hops.inNode + hops.betweenNodes));
  return start + latency + stream + 2 * std::sqrt(fill * stream);
}

static Transport faster(const Transport &one, const Transport &other) {
  return other.seconds < one.seconds ? other : one;
}

/// Under the best protocol that all the links on the way have.
static Transport fastest(const Cluster &cluster, const Group &group,
                         const Algorithm &algorithm) {
  const Link &outermost = group.nodes() > 1
                              ? cluster.network
                              : static_cast<const Link &>(cluster.nodeLink);
  Transport best{INFINITY};
  for (size_t i = 0; i < kProtocolNames.size(); ++i) {
    const std::optional<Protocol> &inner = cluster.nodeLink.protocols[i],
                                  &outer = outermost.protocols[i];
    if (inner && outer)
      best = faster(best, {secondsOf(cluster, group, algorithm, *inner, *outer),
                           algorithm.name, kProtocolNames[i]});
  }
  return best;
}

static Transport allReduce(const Cluster &cluster, const Group &group,
                           double bytes) {
  Transport best = fastest(cluster, group, ring(Kind::AllReduce, group, bytes));
  if (group.nodes() > 1)
    best = faster(best, fastest(cluster, group, tree(group, bytes)));
  if (const std::optional<Protocol> &nvls = cluster.nodeLink.nvls;
      nvls && group.ranksPerNode() > 1) {
    Algorithm algorithm = switchTree(group, bytes);
    best = faster(best, {secondsOf(cluster, group, algorithm, *nvls,
                                   cluster.network.simple()),
                         algorithm.name, kProtocolNames[0]});
  }
  return best;
}

/// `spreadOver` is given the ranks in a domain.
template <typename Function>
static Group groupOf(const Cluster &cluster, int64_t size,
                     Function spreadOver) {
  Group group{size, spreadOver(cluster.devicesPerNode), {}};
  if (cluster.pod && group.overNodes.domains > 1)
    group.overPods = spreadOver(cluster.pod->nodes * cluster.devicesPerNode);
  return group;
}

Transport Network::collective(Kind kind, const Axes &axes, int64_t bufferBytes,
                              const std::vector<int64_t> &stages) const {
  int64_t size = sizeOf(axes) * std::max<int64_t>(std::ssize(stages), 1);
  if (size == 1)
    return {};
  Group group = groupOf(cluster, size, [&](int64_t domainSize) {
    return spreadOf(mesh, axes, stages, domainSize);
  });
  double bytes = real(bufferBytes);
  switch (kind) {
  case Kind::AllReduce:
    return allReduce(cluster, group, bytes);
  case Kind::AllGather:
  case Kind::ReduceScatter:
    return fastest(cluster, group, ring(kind, group, bytes));
  case Kind::AllToAll:
    return fastest(cluster, group, allToAll(group, bytes));
  case Kind::Permute:
    return fastest(cluster, group, permute(group, bytes));
  case Kind::Slice:
  case Kind::MakePartial:
    break;
  }
  return {};
}

Transport Network::broadcast(const Axes &axes, int64_t bytes) const {
  if (sizeOf(axes) == 1)
    return {};
  Group group = groupOf(cluster, sizeOf(axes), [&](int64_t domainSize) {
    return spreadOf(mesh, axes, {}, domainSize);
  });
  return fastest(cluster, group, chain(group, real(bytes)));
}

Transport Network::message(int64_t fromStage, int64_t toStage,
                           int64_t bytes) const {
  Group pair = groupOf(cluster, 2, [&](int64_t domainSize) {
    return spreadOfPairs(mesh, fromStage, toStage, domainSize);
  });
  return fastest(cluster, pair, permute(pair, real(bytes)));
}

} // namespace kerf::planner
