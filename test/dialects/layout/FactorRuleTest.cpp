#include "dialects/layout/FactorRule.h"

#include <gtest/gtest.h>

using namespace kerf;

namespace {

const Axes kFour = {{"tp", 1, 4}}, kMajor = {{"tp", 1, 2}},
           kMinor = {{"tp", 2, 2}};

FactorRule matmul() {
  FactorRule rule = FactorRule::fromIndices(
      IndexSpec::parse("mk,kn->mn"), {{16, 256}, {256, 1024}}, {{16, 1024}});
  rule.linear = {{0}, {1}};
  return rule;
}

TEST(FactorRule, ColumnsSplitTheResultAndRowsLeaveItPartial) {
  Strategy columns{{{'n', kFour}}}, rows{{{'k', kFour}}};
  EXPECT_EQ(toString(matmul().operandSharding(columns, 0)), "[{}, {}]");
  EXPECT_EQ(toString(matmul().resultSharding(columns, 0)), "[{}, {tp:4}]");
  EXPECT_EQ(matmul().operandSharding(rows, 1).localShape({256, 1024}),
            (Shape{64, 1024}));
  EXPECT_EQ(toString(matmul().resultSharding(rows, 0)), "[{}, {}], sum {tp:4}");
}

TEST(FactorRule, APartialSumPassesThroughOneOperandOfAProduct) {
  Strategy strategy{{}, kFour, 1};
  EXPECT_TRUE(matmul().operandSharding(strategy, 0).partial.empty());
  EXPECT_EQ(matmul().operandSharding(strategy, 1).partial, kFour);
  FactorRule nonlinear = matmul();
  nonlinear.linear.clear();
  EXPECT_FALSE(nonlinear.allows(strategy));
}

TEST(FactorRule, NoPartOfAnAxisSplitsTwoFactors) {
  EXPECT_TRUE(matmul().allows({{{'m', kMajor}, {'n', kMinor}}}));
  EXPECT_FALSE(matmul().allows({{{'m', kMajor}, {'n', kFour}}}));
}

TEST(FactorRule, AReshapeSplitsByHeads) {
  FactorRule rule = FactorRule::fromReshape({8, 2 * 4 * 16}, {8, 2, 4, 16});
  EXPECT_EQ(rule.operands[0], (TensorFactors{"a", "bcd"}));
  // Two key heads take half of the axis and their groups the rest: four equal
  // chunks.
  Strategy heads{{{'b', kMajor}, {'c', kMinor}}};
  ASSERT_TRUE(rule.allows(heads));
  EXPECT_EQ(toString(rule.operandSharding(heads, 0)), "[{}, {tp:4}]");
  EXPECT_FALSE(rule.allows({{{'c', kFour}}}))
      << "a minor factor alone is no chunk";
  EXPECT_FALSE(rule.allows({{{'b', kFour}}}))
      << "padding would fall between heads";
}

TEST(FactorRule, AReshapeKeepsWholeWhatTheShapesDoNotShare) {
  FactorRule rule = FactorRule::fromReshape({6, 4, 1, 5}, {4, 6, 5});
  EXPECT_TRUE(rule.allows({{{rule.operands[0][0][0], kMajor}}}));
  EXPECT_FALSE(rule.allows({{{rule.operands[0][1][0], kMajor}}}));
  EXPECT_EQ(rule.operands[0][3], rule.results[0][2]);
}

TEST(Sharding, FiveOverFourIsChunksOfTwo) {
  Sharding sharding{{kFour}};
  EXPECT_EQ(sharding.localShape({5}), Shape{2});
  EXPECT_TRUE(sharding.isPadded({5}, 0));
}

} // namespace
