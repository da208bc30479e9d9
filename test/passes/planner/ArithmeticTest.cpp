#include "passes/planner/cost/Arithmetic.h"
#include "passes/planner/cost/Cluster.h"

#include <gtest/gtest.h>

#include <random>

namespace kerf::planner {
namespace {

using Attention = Framework::Kernels::Attention;

TEST(Arithmetic, AGemmKeepsTheBoundsThatTheSearchReliesOn) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
  auto size = [&] { return 1.0 + random() % (2U << random() % 14); };
  for (const char *spec : {"a100-80gb:1", "h100:1", "b200:1", "cpu:1"}) {
    Device device = readCluster(spec).device;
    for (int i = 0; i < 2000; ++i) {
      GemmShape shape{1.0 + random() % 3, size(), size(), size(), 2, i % 2 > 0};
      double seconds = gemmSeconds(device, shape), times = 2.0 + random() % 7;
      ASSERT_GE(seconds, 2 * shape.count * shape.m * shape.n * shape.k /
                             device.bf16FlopsPerSecond);
      for (double GemmShape::*side :
           {&GemmShape::count, &GemmShape::m, &GemmShape::n, &GemmShape::k}) {
        GemmShape larger = shape;
        larger.*side *= times;
        ASSERT_LE(gemmSeconds(device, larger), times * seconds * (1 + 1e-12));
      }
    }
  }
}

TEST(Arithmetic, APartlyEmptyWaveTakesAsLongAsAFullOne) {
  Device device = readCluster("a100-80gb:1").device;
  device.gemmHalfRateSize = 0;
  // A column of 108 tiles is one wave.
  auto secondsOf = [&](double tiles) {
    return gemmSeconds(device, {1, 256 * tiles, 128, 4096, 2});
  };
  EXPECT_DOUBLE_EQ(secondsOf(5 * 108 + 1), secondsOf(6 * 108));
  EXPECT_DOUBLE_EQ(secondsOf(6 * 108), 6 * secondsOf(108));
  // Half a wave is better done in smaller tiles.
  EXPECT_DOUBLE_EQ(secondsOf(54),
                   secondsOf(108) / 2 / device.smallTileEfficiency);
}

TEST(Arithmetic, AttentionIsSlowerInShortOrUnalignedShapes) {
  Device device = readCluster("h100:1").device;
  auto secondsOf = [&](int64_t keys, int64_t width, Attention kernel) {
    return attentionSeconds(device, {1e12, 2, keys, width, 2, false}, kernel);
  };
  double best = secondsOf(8192, 128, Attention::Tuned);
  EXPECT_GT(best, 2e12 / device.bf16FlopsPerSecond);
  EXPECT_GT(secondsOf(512, 128, Attention::Tuned), best);
  EXPECT_GT(secondsOf(8192, 64, Attention::Tuned), best);
  EXPECT_GT(secondsOf(8192, 128, Attention::Portable), best);
  EXPECT_GT(secondsOf(8192, 108, Attention::Plain),
            10 * secondsOf(8192, 104, Attention::Plain));
}

} // namespace
} // namespace kerf::planner
