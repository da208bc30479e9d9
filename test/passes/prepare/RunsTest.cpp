#include "passes/prepare/Runs.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace kerf {
namespace {

std::vector<Run> findByBruteForce(const std::vector<uint64_t> &tokens) {
  std::vector<Run> runs;
  int64_t size = std::ssize(tokens);
  for (int64_t period = 1; period < size; ++period)
    for (int64_t begin = 0, at = 0; begin < size; begin = ++at) {
      while (at + period < size && tokens[at] == tokens[at + period])
        ++at;
      Run run{begin, at + period, period};
      if (run.repeats() >= 2 && std::ranges::none_of(runs, [&](Run &other) {
            return other.begin == run.begin && other.end == run.end;
          }))
        runs.push_back(run);
    }
  return runs;
}

TEST(Runs, AreThoseThatBruteForceFinds) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<uint64_t> tokens(random() % 40);
    std::ranges::generate(tokens, [&] { return random() % (2 + trial % 3); });
    ASSERT_EQ(findRuns(tokens), findByBruteForce(tokens)) << trial;
  }
}

TEST(Runs, OfManyThousandLayersAreOne) {
  std::vector<uint64_t> tokens = {100};
  for (uint64_t i = 0; i < 60'000; ++i)
    tokens.push_back(i % 3);
  EXPECT_EQ(findRuns(tokens), std::vector{(kerf::Run{1, 60'001, 3})});
}

} // namespace
} // namespace kerf
