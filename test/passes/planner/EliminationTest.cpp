#include "passes/planner/search/Elimination.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

using namespace kerf::planner;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Problem {
  std::vector<int> sizes;
  std::vector<CostTable> tables;

  std::vector<const CostTable *> pointers() const {
    std::vector<const CostTable *> all;
    all.reserve(tables.size());
    for (const CostTable &table : tables)
      all.push_back(&table);
    return all;
  }

  double costOf(const std::vector<int> &values) const {
    double total = 0;
    for (const CostTable &table : tables) {
      size_t entry = 0;
      for (int variable : table.variables)
        entry = entry * sizes[variable] + values[variable];
      total += table.costs[entry];
    }
    return total;
  }

  double bruteForce(std::vector<int> values = {}) const {
    if (values.size() == sizes.size())
      return costOf(values);
    double best = kInfinity;
    for (values.push_back(0); values.back() < sizes[values.size() - 1];
         ++values.back())
      best = std::min(best, bruteForce(values));
    return best;
  }
};

Problem drawProblem(unsigned seed, double forbiddenShare) {
  std::mt19937 random(seed);
  auto below = [&](size_t limit) { return static_cast<int>(random() % limit); };
  Problem problem;
  problem.sizes.resize(2 + below(6));
  for (int &size : problem.sizes)
    size = 1 + below(4);
  for (int count = below(14); count-- > 0;) {
    int a = below(problem.sizes.size()), b = below(problem.sizes.size());
    CostTable &table = problem.tables.emplace_back();
    table.variables = {a};
    if (a != b)
      table.variables.push_back(b);
    for (int entry = problem.sizes[a] * (a == b ? 1 : problem.sizes[b]);
         entry-- > 0;)
      table.costs.push_back(below(100) < 100 * forbiddenShare ? kInfinity
                                                              : below(50));
  }
  return problem;
}

TEST(Elimination, EqualsBruteForce) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Problem problem = drawProblem(seed, 0.15);
    std::optional<std::vector<int>> values =
        minimize(problem.sizes, problem.pointers());
    EXPECT_EQ(values ? problem.costOf(*values) : kInfinity,
              problem.bruteForce())
        << "seed " << seed;
  }
}

TEST(Elimination, AGraphThatIsTooWideStillGetsANearlyBestAnswer) {
  double found = 0, best = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    Problem problem = drawProblem(seed, 0);
    std::optional<std::vector<int>> values =
        minimize(problem.sizes, problem.pointers(), /*mostEntries=*/4);
    ASSERT_TRUE(values);
    found += problem.costOf(values.value_or(std::vector<int>()));
    best += problem.bruteForce();
  }
  EXPECT_GT(found, best) << "the limit was never reached";
  EXPECT_LT(found, 1.1 * best);
}

} // namespace
