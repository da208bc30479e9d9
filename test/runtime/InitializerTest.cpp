#include "runtime/Initializer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace kerf::format;
using namespace kerf::runtime;
using enum Initializer::Kind;

namespace {

constexpr int64_t kCount = 400'000;

std::vector<float> draw(Initializer initializer, uint64_t seed = 0,
                        const char *name = "w",
                        ElementRun run = {0, 1, kCount}) {
  std::vector<float> values(run.count);
  drawElements(initializer, streamKey(seed, name), run, values.data());
  return values;
}

/// The share below `x` must be within five standard errors of `share`.
void expectShareBelow(const std::vector<float> &values, double x,
                      double share) {
  auto below = std::ranges::count_if(values, [&](float v) { return v < x; });
  EXPECT_NEAR(static_cast<double>(below) / kCount, share,
              5 * std::sqrt(share * (1 - share) / kCount))
      << "below " << x;
}

TEST(Initializer, HasItsDistribution) {
  EXPECT_EQ(draw({Initializer::Kind::Constant, 1.5}),
            std::vector<float>(kCount, 1.5));
  std::vector<float> normal = draw({Normal, 0.5}), uniform = draw({Uniform, 2});
  for (int i = -8; i <= 8; ++i) {
    expectShareBelow(normal, i / 4.0, std::erfc(-i / 2.0 / std::sqrt(2)) / 2);
    expectShareBelow(uniform, i / 4.0, (i + 8) / 16.0);
  }
}

TEST(Initializer, DependsOnPositionAndNotOnTheRun) {
  std::vector<float> all = draw({Normal, 1});
  std::vector<float> some = draw({Normal, 1}, 0, "w", {11, 7, 100});
  for (size_t i = 0; i < some.size(); ++i)
    EXPECT_EQ(some[i], all[11 + 7 * i]);
}

TEST(Initializer, SeedsNamesAndNeighboursAreUncorrelated) {
  std::vector<float> base = draw({Normal, 1});
  for (const std::vector<float> &other :
       {draw({Normal, 1}, 1), draw({Normal, 1}, 0, "x"),
        draw({Normal, 1}, 0, "w", {1, 1, kCount})})
    EXPECT_NEAR(
        std::inner_product(base.begin(), base.end(), other.begin(), 0.0), 0,
        5 * std::sqrt(kCount));
}

} // namespace
