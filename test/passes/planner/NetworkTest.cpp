#include "passes/planner/cost/Network.h"
#include "passes/planner/cost/Spread.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

using namespace kerf;
using namespace kerf::planner;
using Kind = ReshardStep::Kind;

namespace {

constexpr std::array kKinds = {Kind::AllReduce, Kind::AllGather,
                               Kind::ReduceScatter, Kind::AllToAll,
                               Kind::Permute};
constexpr int64_t kGB = 1'000'000'000;

/// 100 GB/s in a node and 10 GB/s a card, with no latency.
Cluster plainCluster(int64_t perNode, int64_t cards) {
  Cluster cluster;
  cluster.devicesPerNode = perNode;
  cluster.networkCards = cards;
  cluster.nodeLink.bytesPerSecond = 100e9;
  cluster.network.bytesPerSecond = 10e9;
  return cluster;
}

Mesh meshOf(int64_t pp, int64_t dp, int64_t tp) {
  return {{{kStageAxis, 1, pp}, {kDataAxis, 1, dp}, {kTensorAxis, 1, tp}}};
}

double seconds(const Cluster &cluster, const Mesh &mesh, Kind kind,
               const char *axis, int64_t bytes) {
  return Network(cluster, mesh)
      .collectiveSeconds(kind, {{axis, 1, mesh.sizeOf(axis)}}, bytes);
}

struct Case {
  Mesh mesh;
  Axes axes;
};

/// Four axes in any order, and some of them for the group.
Case draw(std::mt19937 &random, const std::vector<int64_t> &sizes) {
  Case drawn;
  for (const char *axis : {kStageAxis, kDataAxis, kContextAxis, kTensorAxis}) {
    drawn.mesh.axes.push_back({axis, 1, sizes[random() % sizes.size()]});
    if (random() % 2 == 0)
      drawn.axes.push_back(drawn.mesh.axes.back());
  }
  std::ranges::shuffle(drawn.mesh.axes, random);
  return drawn;
}

/// By looking at every rank.
Spread countSpread(const Case &given, int64_t domainSize) {
  Axes others = without(given.mesh.axes, given.axes);
  std::map<int64_t, std::map<int64_t, int64_t>> ranksByGroupAndDomain;
  for (int64_t rank = 0; rank < sizeOf(given.mesh.axes); ++rank)
    ++ranksByGroupAndDomain[given.mesh.indexOf(rank, others)]
                           [rank / domainSize];
  Spread spread{1, sizeOf(given.axes), 0};
  std::map<int64_t, int64_t> leaving;
  for (const auto &[group, byDomain] : ranksByGroupAndDomain)
    for (auto [domain, ranks] : byDomain) {
      spread.domains = std::max(spread.domains, std::ssize(byDomain));
      spread.fewest = std::min(spread.fewest, ranks);
      if (byDomain.size() > 1)
        spread.groups = std::max(spread.groups, ++leaving[domain]);
    }
  return spread;
}

auto figures(const Spread &spread) {
  return std::tuple(spread.domains, spread.fewest, spread.groups);
}

std::string show(const Case &given) {
  return toString(given.axes) + " of " + toString(given.mesh.axes);
}

TEST(Spread, IsExactWhereGroupsLieAlikeInAllNodes) {
  std::mt19937 random(1);
  for (int i = 0; i < 300; ++i) {
    Case drawn = draw(random, {1, 2, 4, 8});
    int64_t perNode = int64_t{1} << random() % 5;
    EXPECT_EQ(figures(spreadOf(drawn.mesh, drawn.axes, {}, perNode)),
              figures(countSpread(drawn, perNode)))
        << show(drawn) << " on nodes of " << perNode;
  }
}

TEST(Spread, KnowsWhetherAnyGroupLeavesItsNode) {
  std::mt19937 random(2);
  for (int i = 0; i < 600; ++i) {
    Case drawn = draw(random, {1, 1, 2, 3, 4, 5, 7});
    auto perNode = static_cast<int64_t>(1 + random() % 12);
    SCOPED_TRACE(show(drawn) + " on nodes of " + std::to_string(perNode));
    Spread found = spreadOf(drawn.mesh, drawn.axes, {}, perNode),
           counted = countSpread(drawn, perNode);
    EXPECT_EQ(found.domains > 1, counted.domains > 1);
    EXPECT_EQ(found.groups > 0, counted.groups > 0);
    EXPECT_LE(found.domains, sizeOf(drawn.axes));
    EXPECT_LE(found.groups, perNode);
  }
}

TEST(Spread, IsExactForGroupsOfNeighbours) {
  for (int64_t size = 1; size <= 26; ++size)
    for (int64_t groups : {1, 2, 3, 4, 9}) {
      Case given{meshOf(1, groups, size), {{kTensorAxis, 1, size}}};
      EXPECT_EQ(figures(spreadOf(given.mesh, given.axes, {}, 8)),
                figures(countSpread(given, 8)))
          << show(given);
    }
}

TEST(Spread, KnowsWhetherAnyMessageLeavesItsNode) {
  std::mt19937 random(3);
  for (int i = 0; i < 600; ++i) {
    Mesh mesh = draw(random, {1, 2, 3, 4, 5}).mesh;
    AxisPart stages{kStageAxis, 1, mesh.sizeOf(kStageAxis)};
    auto from = static_cast<int64_t>(random() % stages.size),
         to = static_cast<int64_t>(random() % stages.size),
         perNode = static_cast<int64_t>(1 + random() % 12);
    bool leaves = false;
    for (int64_t rank = 0; rank < sizeOf(mesh.axes); ++rank)
      leaves |= mesh.indexOf(rank, {stages}) == from &&
                rank / perNode !=
                    (rank + (to - from) * mesh.strideOf(stages)) / perNode;
    EXPECT_EQ(spreadOfPairs(mesh, from, to, perNode).domains > 1, leaves)
        << from << " to " << to << " of " << toString(mesh.axes)
        << " on nodes of " << perNode;
  }
}

TEST(Network, ARingInANodePaysForHopsBytesCopiesAndSums) {
  Cluster cluster = plainCluster(8, 8);
  cluster.nodeLink.protocols[0] = Protocol{1, 0.5, 0.25};
  cluster.nodeLink.copyBytesPerSecond = 1e9;
  cluster.nodeLink.sumBytesPerSecond = 2e9;
  auto time = [&](Kind kind) {
    return seconds(cluster, meshOf(1, 2, 4), kind, kTensorAxis, 4 * kGB);
  };
  EXPECT_DOUBLE_EQ(time(Kind::AllGather), 0.5 + 3 * 0.25 + 0.03 + 1);
  EXPECT_DOUBLE_EQ(time(Kind::ReduceScatter), 0.5 + 3 * 0.25 + 0.03 + 1 + 1.5);
  EXPECT_DOUBLE_EQ(time(Kind::AllReduce), 0.5 + 6 * 0.25 + 0.06 + 1 + 1.5);
  EXPECT_DOUBLE_EQ(time(Kind::AllToAll), 0.5 + 0.25 + 0.03 + 1);
  EXPECT_DOUBLE_EQ(time(Kind::Permute), 0.5 + 0.25 + 0.04);
}

TEST(Network, GroupsThatLeaveANodeShareItsCards) {
  auto cardsOf = [](int64_t cards, int64_t dp, int64_t tp) {
    return static_cast<double>(dp - 1) / 10 /
           seconds(plainCluster(8, cards), meshOf(1, dp, tp), Kind::AllGather,
                   kDataAxis, dp * kGB);
  };
  EXPECT_DOUBLE_EQ(cardsOf(8, 32, 1), 8);
  EXPECT_DOUBLE_EQ(cardsOf(8, 4, 8), 1);
  EXPECT_DOUBLE_EQ(cardsOf(2, 32, 1), 2);
  EXPECT_DOUBLE_EQ(cardsOf(2, 4, 8), 0.25);
  // The second node has only three devices to drive its cards.
  EXPECT_DOUBLE_EQ(cardsOf(8, 11, 1), 3);
  EXPECT_DOUBLE_EQ(cardsOf(1, 11, 1), 1);
}

TEST(Network, AnAllToAllSendsMoreOutOfANodeThanARing) {
  // Each of a node's 8 devices sends 3/4 of its buffer over its own card.
  EXPECT_DOUBLE_EQ(seconds(plainCluster(8, 8), meshOf(1, 32, 1), Kind::AllToAll,
                           kDataAxis, 4 * kGB),
                   0.3);
}

TEST(Network, TheOrderOfAxesDecidesWhoGetsTheFastLinks) {
  Cluster cluster = plainCluster(8, 2);
  Network outer(cluster, meshOf(2, 1, 8)),
      inner(cluster, {{{kTensorAxis, 1, 8}, {kStageAxis, 1, 2}}});
  EXPECT_DOUBLE_EQ(outer.messageSeconds(0, 1, kGB), 0.4);
  EXPECT_DOUBLE_EQ(inner.messageSeconds(1, 0, kGB), 0.01);
  Axes tp = {{kTensorAxis, 1, 8}};
  EXPECT_DOUBLE_EQ(outer.collectiveSeconds(Kind::AllGather, tp, 8 * kGB), 0.07);
  EXPECT_DOUBLE_EQ(inner.collectiveSeconds(Kind::AllGather, tp, 8 * kGB), 0.7);
  // A weight that both stages hold.
  EXPECT_DOUBLE_EQ(outer.collectiveSeconds(Kind::AllReduce, {}, kGB, {0, 1}),
                   0.4);
  EXPECT_DOUBLE_EQ(inner.collectiveSeconds(Kind::AllReduce, {}, kGB, {0, 1}),
                   0.01);
}

TEST(Network, PodsSlowOnlyWhatOutgrowsTheirUplinks) {
  Cluster flat = plainCluster(8, 8), podded = flat;
  podded.pod = Pod{4, 2, 0};
  auto slowdown = [&](const Mesh &mesh, Kind kind, const char *axis) {
    return seconds(podded, mesh, kind, axis, kGB) /
           seconds(flat, mesh, kind, axis, kGB);
  };
  EXPECT_DOUBLE_EQ(slowdown(meshOf(8, 4, 8), Kind::AllToAll, kDataAxis), 1);
  // A ring leaves a pod from only one of its nodes.
  EXPECT_DOUBLE_EQ(slowdown(meshOf(1, 32, 8), Kind::AllGather, kDataAxis), 1);
  // Here every rank is alone in its pod.
  EXPECT_DOUBLE_EQ(slowdown(meshOf(8, 4, 8), Kind::AllGather, kStageAxis), 2);
  EXPECT_DOUBLE_EQ(Network(podded, meshOf(8, 4, 8)).messageSeconds(0, 1, kGB),
                   0.2);
  podded.pod->hopSeconds = 1;
  EXPECT_DOUBLE_EQ(
      seconds(podded, meshOf(1, 32, 8), Kind::AllGather, kDataAxis, 0), 7);
}

TEST(Network, ABroadcastIsAsFastAsItsBestChunkSize) {
  Cluster cluster = plainCluster(8, 8);
  cluster.nodeLink.protocols[0] = Protocol{1, 0, 1e-6};
  double least = INFINITY;
  for (int chunks = 1; chunks < 2000; ++chunks)
    least = std::min(least, (6 + chunks) * (1e-6 + 0.01 / chunks));
  EXPECT_NEAR(Network(cluster, meshOf(1, 1, 8))
                  .broadcastSeconds({{kTensorAxis, 1, 8}}, kGB),
              least + 1e-6, 1e-8);
}

TEST(Network, ChoosesAlgorithmAndProtocolBySize) {
  auto chosen = [](const std::string &spec, int64_t bytes) {
    Cluster cluster = readCluster(spec);
    Transport transport =
        Network(cluster, meshOf(1, cluster.devices, 1))
            .collective(Kind::AllReduce, {{kDataAxis, 1, cluster.devices}},
                        bytes);
    return transport.algorithm + std::string(" ") + transport.protocol;
  };
  EXPECT_EQ(chosen("a100:8", 1 << 10), "ring ll");
  EXPECT_EQ(chosen("a100:8", 1 << 24), "ring ll128");
  EXPECT_EQ(chosen("a100:8", 1 << 30), "ring simple");
  EXPECT_EQ(chosen("h100:8", 1 << 30), "nvls simple");
  EXPECT_EQ(chosen("h100:2", 1 << 30), "ring simple");
  EXPECT_EQ(chosen("a100:512", 1 << 24), "tree ll128");
  // The network has LL128, but PCIe does not.
  EXPECT_EQ(chosen("l40s:512", 1 << 24), "tree simple");
}

TEST(Network, TimeGrowsWithSizeButNeverFaster) {
  std::mt19937 random(4);
  std::vector<Cluster> clusters;
  for (const char *spec : {"h100:8", "a100:8", "l40s:8", "cpu:5"}) {
    clusters.push_back(readCluster(spec));
    clusters.push_back(clusters.back());
    clusters.back().pod = Pod{3, 4, 1e-6};
  }
  for (int i = 0; i < 3000; ++i) {
    Case drawn = draw(random, {1, 2, 3, 4, 6, 7, 8, 24});
    Network network(clusters[random() % clusters.size()], drawn.mesh);
    auto check = [&](auto time) {
      int64_t bytes = int64_t{1} << random() % 32;
      auto k = static_cast<int64_t>(2 + random() % 7);
      double once = time(bytes), larger = time(k * bytes);
      EXPECT_TRUE(std::isfinite(once) && once <= larger &&
                  larger <= static_cast<double>(k) * once)
          << show(drawn) << ": " << once << " and " << larger;
    };
    for (Kind kind : kKinds)
      check([&](int64_t bytes) {
        return network.collectiveSeconds(kind, drawn.axes, bytes);
      });
    check([&](int64_t bytes) {
      return network.broadcastSeconds(drawn.axes, bytes);
    });
    int64_t last = drawn.mesh.sizeOf(kStageAxis) - 1;
    check(
        [&](int64_t bytes) { return network.messageSeconds(0, last, bytes); });
    check([&](int64_t bytes) {
      return network.collectiveSeconds(
          Kind::AllReduce, without(drawn.axes, {{kStageAxis, 1, last + 1}}),
          bytes,
          last > 0 ? std::vector<int64_t>{0, last} : std::vector<int64_t>{});
    });
  }
}

} // namespace
