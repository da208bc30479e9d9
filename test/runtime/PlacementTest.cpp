#include "runtime/format/Placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

using namespace kerf::format;

namespace {

Manifest mesh() {
  Manifest manifest;
  manifest.mesh = {{"dp", 2}, {"pp", 3}, {"tp", 4}};
  manifest.microBatches = 2;
  return manifest;
}

TEST(Placement, DigitsGiveIndices) {
  Manifest manifest = mesh();
  Place place{manifest, 22, 1}; // dp 1, pp 2, tp 2.
  EXPECT_EQ(place.stage(), 2);
  EXPECT_EQ(place.peer(0), 14);
  EXPECT_EQ(place.index({{"tp", 1, 2}}), 1);
  EXPECT_EQ(place.index({{"tp", 2, 2}}), 0);
  EXPECT_EQ(place.index({{"tp", 1, 4}, {"dp", 1, 2}}), 5);
  EXPECT_EQ(place.index({{kMicroAxis, 1, 2}, {"tp", 1, 4}}), 6);
}

TEST(Placement, GroupsAreOrderedByTheirDigits) {
  Manifest manifest = mesh();
  auto groupOf = [&](int64_t rank, const Group &group) {
    Shape ranks(groupSize(group), -1);
    for (int64_t other = 0; other < rankCount(manifest); ++other)
      if (Membership m = membership({manifest, other}, group);
          m.color == membership({manifest, rank}, group).color)
        ranks.at(m.key) = other;
    return ranks;
  };
  EXPECT_EQ(groupOf(5, {{{"tp", 1, 2}}, {}}), (Shape{5, 7}));
  EXPECT_EQ(groupOf(5, {{{"tp", 2, 2}, {"dp", 1, 2}}, {}}),
            (Shape{4, 16, 5, 17}));
  Group tied{{{"dp", 1, 2}}, {2, 0}};
  EXPECT_EQ(groupOf(1, tied), (Shape{9, 21, 1, 13}));
  EXPECT_LT(membership({manifest, 5}, tied).color, 0);
}

TEST(Placement, FirstReplicasHoldEveryElementOnce) {
  Manifest manifest = mesh();
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    size_t rank = random() % 4;
    Shard shard{Shape(rank), Shape(rank), std::vector<Axes>(rank)};
    Axes parts = {{"dp", 1, 2}, {"tp", 1, 2}, {"tp", 2, 2}, {kMicroAxis, 1, 2}};
    std::ranges::shuffle(parts, random);
    for (const AxisPart &part : parts)
      if (size_t d = random() % (rank + 1); d < rank)
        shard.split[d].push_back(part);

    // The tensor is stored with its dimensions in any order.
    Shape order(rank), strides(rank);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    int64_t total = 1;
    for (int64_t d : order) {
      strides[d] = total;
      total *= shard.shape[d] = 1 + static_cast<int64_t>(random() % 7);
      shard.localShape[d] = ((shard.shape[d] - 1) >> shard.split[d].size()) + 1;
    }

    Shape visits(total), localStrides = rowMajorStrides(shard.localShape);
    for (int64_t number = 0; number < 48; ++number) {
      Place place{manifest, number / 2, number % 2};
      if (place.stage() != 1 || !place.isFirstReplica(shard))
        continue;
      forEachRun(
          pieceAt(place, shard, strides), 5, [&](const kerf::format::Run &run) {
            ASSERT_LE(run.count, 5);
            for (int64_t i = 0; i < run.count; ++i) {
              int64_t local = run.localFirst + i * run.localStride,
                      position = 0;
              for (size_t d = 0; d < rank; ++d)
                position += (place.index(shard.split[d]) * shard.localShape[d] +
                             local / localStrides[d] % shard.localShape[d]) *
                            strides[d];
              ASSERT_EQ(run.first + i * run.stride, position);
              ++visits.at(position);
            }
          });
    }
    ASSERT_EQ(visits, Shape(total, 1)) << "trial " << trial;
  }
}

} // namespace
