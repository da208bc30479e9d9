#include "passes/lower/Arena.h"

#include <gtest/gtest.h>

#include <random>

using namespace kerf;

namespace {

TEST(Arena, BuffersThatLiveAtOnceNeverOverlap) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    auto below = [&](unsigned limit) {
      return static_cast<int64_t>(random() % limit);
    };
    std::vector<ArenaBuffer> buffers(1 + below(30));
    for (ArenaBuffer &buffer : buffers) {
      buffer.bytes = below(5000);
      buffer.begin = below(20);
      buffer.end = buffer.begin + below(6);
    }
    int64_t quick = packArena(buffers), total = packArenaTightly(buffers);
    EXPECT_LE(total, quick);
    for (const ArenaBuffer &a : buffers) {
      EXPECT_EQ(a.offset % 256, 0);
      EXPECT_LE(a.offset + a.bytes, total);
      for (const ArenaBuffer &b : buffers)
        EXPECT_TRUE(&a == &b || a.end < b.begin || b.end < a.begin ||
                    a.offset + a.bytes <= b.offset ||
                    b.offset + b.bytes <= a.offset)
            << "seed " << seed;
    }
  }
}

TEST(Arena, AChainNeedsTwoBuffers) {
  std::vector<ArenaBuffer> chain = {
      {1024, 0, 1}, {1024, 1, 2}, {1024, 2, 3}, {1024, 3, 4}};
  EXPECT_EQ(packArena(chain), 2048);
}

TEST(Arena, MoreTriesCloseAGap) {
  // The two largest both start at 0, which leaves the others no common gap.
  std::vector<ArenaBuffer> buffers = {
      {768, 0, 1}, {768, 3, 4}, {512, 1, 2}, {512, 2, 3}};
  EXPECT_EQ(packArena(buffers), 1792);
  EXPECT_EQ(packArenaTightly(buffers), 1280);
}

} // namespace
