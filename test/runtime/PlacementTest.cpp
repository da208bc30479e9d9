#include "runtime/format/Placement.h"

#include <gtest/gtest.h>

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

} // namespace
