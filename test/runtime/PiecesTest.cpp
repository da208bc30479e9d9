#include "runtime/format/Pieces.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

using namespace kerf::format;

namespace {

Manifest mesh() {
  Manifest manifest;
  manifest.mesh = {{"dp", 2}, {"pp", 2}, {"cp", 3}, {"tp", 4}};
  manifest.microBatches = 2;
  return manifest;
}

/// The global index at each local one, or -1 for padding, by dealing them out.
Shape deal(const Place &place, int64_t size, const Axes &split) {
  Shape held(size);
  std::iota(held.begin(), held.end(), 0);
  for (const AxisPart &part : split) {
    int64_t n = part.size, chunk = (std::ssize(held) + n - 1) / n;
    int64_t front = part.folded ? (chunk + 1) / 2 : chunk;
    held.resize(n * chunk, -1);
    Shape kept;
    for (int64_t i = 0; i < n * chunk; ++i)
      if (place.index({part}) ==
          (i < n * front ? i / front
                         : n - 1 - (i - n * front) / (chunk - front)))
        kept.push_back(held[i]);
    held = kept;
  }
  return held;
}

/// The position in the whole tensor of each element of a holding, or -1.
Shape positions(const Place &place, const Shard &shard, const Holding &holding,
                const Shape &strides) {
  Shape found(holding.count, -1);
  for (const Box &box : boxesAt(place, shard, holding, strides))
    forEachRun(box, 5, [&](const Run &run) {
      EXPECT_LE(run.count, 5);
      for (int64_t i = 0; i < run.count; ++i)
        EXPECT_EQ(std::exchange(found.at(run.localFirst + i * run.localStride),
                                run.first + i * run.stride),
                  -1);
    });
  return found;
}

Shape heldBy(int64_t rank, const Shard &shard) {
  return positions({mesh(), rank}, shard, {0, shard.localShape[0]}, {1});
}

TEST(Pieces, EachPartCutsWhatTheOneBeforeLeaves) {
  Shard whole{{6}, {2}, {{{"tp", 1, 4}}}};
  Shard nested{{6}, {2}, {{{"tp", 1, 2}, {"tp", 2, 2}}}};
  EXPECT_EQ(heldBy(1, whole), (Shape{2, 3}));
  EXPECT_EQ(heldBy(3, whole), (Shape{-1, -1}));
  EXPECT_EQ(heldBy(1, nested), (Shape{2, -1}));
  EXPECT_EQ(heldBy(2, nested), (Shape{3, 4}));
}

TEST(Pieces, AFoldedPartGivesAnEarlyAndALateRun) {
  AxisPart cp{"cp", 1, 3, true};
  EXPECT_EQ(heldBy(0, {{12}, {4}, {{cp}}}), (Shape{0, 1, 10, 11}));
  EXPECT_EQ(heldBy(8, {{12}, {4}, {{cp}}}), (Shape{4, 5, 6, 7}));
  EXPECT_EQ(heldBy(0, {{8}, {3}, {{cp}}}), (Shape{0, 1, -1}));
  EXPECT_EQ(heldBy(4, {{8}, {3}, {{cp}}}), (Shape{2, 3, 7}));
}

TEST(Pieces, FirstReplicasHoldEveryElementOnce) {
  Manifest manifest = mesh();
  std::mt19937 random(1);
  auto below = [&](size_t end) { return static_cast<int64_t>(random() % end); };
  for (int trial = 0; trial < 200; ++trial) {
    int64_t rank = below(4);
    Shard shard{Shape(rank), Shape(rank), std::vector<Axes>(rank)};
    Axes parts = {{"dp", 1, 2},
                  {"cp", 1, 3, true},
                  {"tp", 1, 2, trial % 5 == 0},
                  {"tp", 2, 2},
                  {kMicroAxis, 1, 2}};
    std::ranges::shuffle(parts, random);
    Window window{{}, below(9), 0, below(2) == 0};
    int64_t chunks = 1;
    for (const AxisPart &part : parts) {
      if (int64_t d = below(rank + 2); d < rank) {
        shard.split[d].push_back(part);
      } else if (d == rank && part.axis != kMicroAxis) {
        window.axes.push_back(part);
        chunks *= part.size;
      }
    }

    // The tensor is stored with its dimensions in any order.
    Shape order(rank), strides(rank);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    int64_t total = 1;
    for (int64_t d : order) {
      strides[d] = total;
      total *= shard.shape[d] = 1 + below(rank == 3 ? 7 : 20);
      shard.localShape[d] =
          std::ssize(deal({manifest}, shard.shape[d], shard.split[d]));
    }
    window.count =
        (window.start + elementCount(shard.localShape)) / chunks + 1 + below(3);
    Buffer buffer;
    if (trial % 2)
      buffer.window = window;

    Shape visits(total);
    for (int64_t number = 0; number < 2 * rankCount(manifest); ++number) {
      Place place{manifest, number / 2, number % 2};
      if (place.stage() != 1 || !isFirstReplica(place, shard, buffer))
        continue;
      Shape want = {0};
      for (int64_t d = 0; d < rank; ++d) {
        Shape dealt = deal(place, shard.shape[d], shard.split[d]);
        for (int64_t outer : std::exchange(want, {}))
          for (int64_t i : dealt)
            want.push_back(outer < 0 || i < 0 ? -1 : outer + i * strides[d]);
      }
      Holding holding = holdingAt(place, shard, buffer);
      Shape got = positions(place, shard, holding, strides);
      for (int64_t i = 0; i < holding.count; ++i) {
        ASSERT_EQ(got[i], want.at(holding.first + i)) << "trial " << trial;
        if (got[i] >= 0)
          ++visits.at(got[i]);
        if (!buffer.window)
          continue;
        int64_t inBucket = window.start + holding.first + i;
        ASSERT_EQ(inBucket / window.count, place.index(window.axes));
        ASSERT_EQ(holding.bufferFirst + i,
                  window.inPlace ? inBucket : inBucket % window.count);
      }
    }
    ASSERT_EQ(visits, Shape(total, 1)) << "trial " << trial;
  }
}

} // namespace
