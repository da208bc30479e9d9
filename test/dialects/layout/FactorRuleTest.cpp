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

const Axes kSteps = {{kStepAxis, 1, 2}};

Strategy onGrid(std::map<char, Axes> splits) {
  return {std::move(splits), {}, 0, {kMajor[0], kMinor[0]}};
}

FactorRule ruleOf(const char *spec, std::map<char, int64_t> sizes = {
                                        {'m', 16}, {'k', 256}, {'n', 1024}}) {
  IndexSpec indices = IndexSpec::parse(spec);
  auto shapeOf = [&](const std::string &tensor) {
    return Shape{sizes[tensor[0]], sizes[tensor[1]]};
  };
  return FactorRule::fromIndices(
      indices, {shapeOf(indices.operands[0]), shapeOf(indices.operands[1])},
      {shapeOf(indices.results[0])});
}

TEST(FactorRule, SummaAndBothItsDerivativesKeepEveryTensorInBlocks) {
  Strategy summa = onGrid({{'m', kMajor}, {'k', kSteps}, {'n', kMinor}});
  for (const char *spec : {"mk,kn->mn", "mn,kn->mk", "mn,mk->kn"}) {
    FactorRule rule = ruleOf(spec);
    ASSERT_TRUE(rule.allows(summa));
    for (const Sharding &sharding :
         {rule.operandSharding(summa, 0), rule.operandSharding(summa, 1),
          rule.resultSharding(summa, 0)})
      EXPECT_EQ(toString(sharding), "[{tp:2}, {tp:(2)2}]") << spec;
    EXPECT_EQ(rule.localSize(summa, 'k'), 128);
  }
  using Moves = std::vector<Axes>;
  EXPECT_EQ(ruleOf("mk,kn->mn").steppedAxes(summa),
            (Moves{kMinor, kMajor, {}}));
  EXPECT_EQ(ruleOf("mn,kn->mk").steppedAxes(summa),
            (Moves{{}, kMajor, kMinor}));
  EXPECT_EQ(ruleOf("mn,mk->kn").steppedAxes(summa),
            (Moves{{}, kMinor, kMajor}));
}

TEST(FactorRule, AWeightsGradientStaysPartialOverLayersOfGrids) {
  Axes rows = {{"dp", 1, 2}, {"tp", 1, 4}}, columns = {{"tp", 4, 2}};
  Strategy layered{{{'m', rows}, {'k', kSteps}, {'n', columns}},
                   {},
                   0,
                   {kMinor[0], columns[0]}};
  EXPECT_EQ(toString(ruleOf("mn,mk->kn").resultSharding(layered, 0)),
            "[{tp:(2)2}, {tp:(4)2}], sum {dp:2, tp:2}");
}

TEST(FactorRule, AnOpOnOneOfSummasTensorsTakesNoSteps) {
  Strategy summa = onGrid({{'m', kMajor}, {'k', kSteps}, {'n', kMinor}});
  FactorRule rule = ruleOf("mk,mk->mk");
  ASSERT_TRUE(rule.allows(summa));
  EXPECT_TRUE(rule.steppedAxes(summa).empty());
  EXPECT_EQ(toString(rule.resultSharding(summa, 0)), "[{tp:2}, {tp:(2)2}]");
  rule = FactorRule::fromIndices(IndexSpec::parse("mk->m"), {{4, 4}}, {{4}});
  EXPECT_EQ(toString(rule.resultSharding(summa, 0)), "[{tp:2}], sum {tp:(2)2}");
}

TEST(FactorRule, StepsNeedAPlaceInWhichChunksMeet) {
  EXPECT_FALSE(matmul().allows({{{'k', kSteps}}})) << "no grid";
  EXPECT_FALSE(matmul().allows(onGrid({{'m', kFour}, {'k', kSteps}})))
      << "no part is free";
  EXPECT_FALSE(matmul().allows(
      onGrid({{'m', kMajor}, {'k', {{kStepAxis, 1, 4}}}, {'n', kMinor}})))
      << "more steps than devices";
  EXPECT_FALSE(matmul().allows(onGrid({{'m', kMajor}, {'k', kSteps}})))
      << "k lies on other parts in the two operands";

  Axes r = {{"tp", 2, 2}}, c = {{"tp", 4, 2}};
  Strategy deep{
      {{'m', r}, {'k', join(kMajor, kSteps)}, {'n', c}}, {}, 0, {r[0], c[0]}};
  EXPECT_TRUE(matmul().allows(deep));
  EXPECT_FALSE(ruleOf("mk,kn->mn", {{'m', 4}, {'k', 6}, {'n', 4}}).allows(deep))
      << "k is cut flat in one operand, and nested in the other";
}

TEST(Mesh, WithoutLeavesTheOtherDigitsInOrder) {
  Axes axes = {{"tp", 1, 8}, {"dp", 1, 3}};
  EXPECT_EQ(toString(without(axes, kMajor)), "{tp:(2)4, dp:3}");
  EXPECT_EQ(toString(without(axes, kMinor)), "{tp:2, tp:(4)2, dp:3}");
  EXPECT_EQ(toString(without(axes, {{"dp", 1, 3}, {"tp", 4, 2}})), "{tp:4}");
  EXPECT_EQ(toString(without(kMinor, axes)), "{}");
  EXPECT_EQ(toString(without(kFour, {{"tp", 2, 4}})), "{tp:2}");
  EXPECT_EQ(without(kMajor, kMinor), kMajor);
}

TEST(Sharding, FiveOverFourIsChunksOfTwo) {
  Sharding sharding{{kFour}};
  EXPECT_EQ(sharding.localShape({5}), Shape{2});
  EXPECT_TRUE(sharding.isPadded({5}, 0));
}

} // namespace
