// Plays each reshard on simulated devices, and compares its cost with the best
// that trying every step on them finds.

#include "test/dialects/layout/Devices.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

using namespace kerf;
using kerf::test::Devices;
using Kind = ReshardStep::Kind;

namespace {

/// Every way to give each part, in any order, to the rows, the columns, a sum
/// or nothing.
std::vector<Sharding> listShardings(Axes parts) {
  std::set<Sharding> all;
  std::ranges::sort(parts);
  do {
    for (int code = 0; code < 1 << 2 * parts.size(); ++code) {
      Sharding sharding = Sharding::replicated(2);
      for (size_t i = 0; i < parts.size(); ++i)
        if (int use = code >> 2 * i & 3; use < 2)
          sharding.dims[use] = join(sharding.dims[use], {parts[i]});
        else if (use == 2)
          sharding.partial = unite(sharding.partial, {parts[i]});
      all.insert(sharding);
    }
  } while (std::ranges::next_permutation(parts).found);
  return {all.begin(), all.end()};
}

/// The parts that lie between the places where those of `a` and `b` begin and
/// end.
Axes digitsOf(const Sharding &a, const Sharding &b) {
  Axes used, digits;
  for (const Axes &axes :
       {a.dims[0], a.dims[1], a.partial, b.dims[0], b.dims[1], b.partial})
    used.insert(used.end(), axes.begin(), axes.end());
  std::map<AxisName, std::set<int64_t>> places;
  for (const AxisPart &part : used)
    places[part.axis].insert({part.major, part.major * part.size});
  for (const auto &[axis, ends] : places)
    for (auto begin = ends.begin(), end = std::next(begin); end != ends.end();
         begin = end++)
      if (AxisPart digit{axis, *begin, *end / *begin}; overlaps(used, digit))
        digits.push_back(digit);
  return digits;
}

std::vector<ReshardStep> listSteps(Axes digits) {
  std::set<Axes> orders;
  std::ranges::sort(digits);
  do {
    for (auto end = digits.end(); end != digits.begin(); --end)
      orders.insert(join({digits.begin(), end}));
  } while (std::ranges::next_permutation(digits).found);

  std::vector<ReshardStep> steps;
  for (const Axes &axes : orders) {
    bool isFolded = usesAxis(axes, kContextAxis);
    if (axes == unite(axes))
      for (Kind kind : {Kind::MakePartial, Kind::AllReduce})
        steps.push_back({kind, axes});
    for (int dim = 0; dim < 2 && (!isFolded || axes.size() == 1); ++dim) {
      steps.push_back({Kind::Slice, axes, -1, dim});
      steps.push_back({Kind::ReduceScatter, axes, -1, dim});
      steps.push_back({Kind::AllGather, axes, dim, -1});
      steps.push_back({Kind::AllToAll, axes, dim, 1 - dim});
    }
    for (const Axes &other : orders)
      if (!isFolded && other != axes && unite(other) == unite(axes))
        steps.push_back({Kind::Permute, axes, -1, -1, {}, other});
  }
  return steps;
}

/// What is sent, the steps, and the elements of their operands.
using Cost = std::array<int64_t, 3>;

Cost operator+(const Cost &a, const Cost &b) {
  return {a[0] + b[0], a[1] + b[1], a[2] + b[2]};
}

/// The least cost between any two shardings on some digits.
class BruteForce {
public:
  BruteForce(const Mesh &mesh, const Shape &shape, const Axes &digits)
      : shardings(listShardings(digits)),
        costs(shardings.size(),
              std::vector(shardings.size(), Cost{int64_t{1} << 40})) {
    std::vector<ReshardStep> steps = listSteps(digits);
    for (size_t from = 0; from < shardings.size(); ++from) {
      costs[from][from] = {};
      Devices start(mesh, shape, shardings[from]);
      for (const ReshardStep &step : steps)
        tryStep(start, shape, from, step);
    }
    for (size_t via = 0; via < costs.size(); ++via)
      for (std::vector<Cost> &row : costs)
        for (size_t to = 0; to < costs.size(); ++to)
          row[to] = std::min(row[to], row[via] + costs[via][to]);
  }

  Cost between(const Sharding &from, const Sharding &to) const {
    return costs[numberOf(from)][numberOf(to)];
  }

private:
  size_t numberOf(const Sharding &sharding) const {
    return std::ranges::lower_bound(shardings, sharding) - shardings.begin();
  }

  void tryStep(Devices devices, const Shape &shape, size_t from,
               const ReshardStep &step) {
    const Sharding &before = shardings[from];
    Shape parts = {sizeOf(before.dims[0]), sizeOf(before.dims[1])};
    if (step.toDim >= 0)
      parts[step.toDim] *= sizeOf(step.axes);
    if (step.fromDim >= 0 && (parts[step.fromDim] /= sizeOf(step.axes)) == 0)
      return;
    if (!devices.play(
            step, {ceilDiv(shape[0], parts[0]), ceilDiv(shape[1], parts[1])}))
      return;
    Cost cost = {devices.sentElements, 1, elementsOf(before.localShape(shape))};
    for (size_t to = 0; to < shardings.size(); ++to)
      if (sizeOf(shardings[to].dims[0]) == parts[0] &&
          sizeOf(shardings[to].dims[1]) == parts[1] && cost < costs[from][to] &&
          devices.holds(shardings[to]))
        costs[from][to] = cost;
  }

  std::vector<Sharding> shardings;
  std::vector<std::vector<Cost>> costs;
};

/// Plays `reshard`'s steps, and checks where each leaves the tensor.
Cost play(const Mesh &mesh, const Shape &shape, const Sharding &from,
          const Sharding &to) {
  Devices devices(mesh, shape, from);
  Sharding now = from;
  Cost cost{};
  for (const ReshardStep &step : reshard(shape, from, to)) {
    EXPECT_TRUE(step.result.isValid() &&
                devices.play(step, step.result.localShape(shape)) &&
                devices.holds(step.result))
        << toString(from) << " to " << toString(to) << " at "
        << toString(step.result);
    int64_t count = sizeOf(mesh.axes);
    EXPECT_EQ(devices.sentElements - cost[0],
              sentBytes(step.kind, sizeOf(step.axes),
                        bufferElements(step, shape, now) * count));
    cost = {devices.sentElements, cost[1] + 1,
            cost[2] + elementsOf(now.localShape(shape))};
    now = step.result;
  }
  EXPECT_EQ(toString(now), toString(to));
  return cost;
}

void checkEveryPair(const Mesh &mesh, const Axes &parts, const Shape &shape) {
  std::map<Axes, BruteForce> tables;
  std::vector<Sharding> shardings = listShardings(parts);
  for (const Sharding &from : shardings)
    for (const Sharding &to : shardings) {
      Axes digits = digitsOf(from, to);
      const BruteForce &best =
          tables.try_emplace(digits, mesh, shape, digits).first->second;
      EXPECT_EQ(play(mesh, shape, from, to), best.between(from, to))
          << toString(from) << " to " << toString(to) << " on " << shape[0];
    }
}

std::vector<Kind> kindsOf(const Shape &shape, const Sharding &from,
                          const Sharding &to) {
  std::vector<Kind> kinds;
  for (const ReshardStep &step : reshard(shape, from, to))
    kinds.push_back(step.kind);
  return kinds;
}

const AxisPart kX{"x", 1, 2}, kY{"y", 1, 2}, kZ{"z", 1, 2}, kMinorX{"x", 2, 2},
    kData{kDataAxis, 1, 2}, kMicro{kMicroAxis, 1, 2},
    kContext{kContextAxis, 1, 2};

TEST(Reshard, EveryPairOnTwoAndThreeAxes) {
  for (const Axes &axes : {Axes{kX, kY}, Axes{kX, kY, kZ}})
    for (const Shape &shape : {Shape{8, 8}, Shape{5, 6}})
      checkEveryPair({axes}, axes, shape);
}

TEST(Reshard, EveryPairOnPartsOfOneAxis) {
  checkEveryPair({{{"x", 1, 4}, kY}}, {kX, kMinorX, kY}, {6, 11});
  checkEveryPair({{{"x", 1, 6}}}, {kX, {"x", 2, 3}}, {12, 7});
}

TEST(Reshard, EveryPairWithAFoldedAxis) {
  Axes axes = {kContext, kX, kY};
  checkEveryPair({axes}, axes, {16, 5});
  axes = {{kContextAxis, 1, 3}, kX};
  checkEveryPair({axes}, axes, {12, 7});
}

TEST(Reshard, SixDevicesAsTwoByThreeAndAsThreeByTwo) {
  for (const Sharding &a : listShardings({{"x", 1, 2}, {"x", 2, 3}}))
    for (const Sharding &b : listShardings({{"x", 1, 3}, {"x", 3, 2}})) {
      play({{{"x", 1, 6}}}, {12, 7}, a, b);
      play({{{"x", 1, 6}}}, {12, 7}, b, a);
    }
}

TEST(Reshard, RandomPairsOnMoreDigitsThanAreSearched) {
  Axes parts = {kData, kContext, kX, kMinorX, kY, kZ};
  std::mt19937 random(1);
  auto draw = [&] {
    Sharding sharding = Sharding::replicated(3);
    std::ranges::shuffle(parts, random);
    for (const AxisPart &part : parts)
      if (size_t use = random() % 5; use < 3)
        sharding.dims[use] = join(sharding.dims[use], {part});
      else if (use == 3)
        sharding.partial = unite(sharding.partial, {part});
    return sharding;
  };
  for (int i = 0; i < 12; ++i) {
    Sharding from = draw(), to = draw();
    play({{kData, kContext, {"x", 1, 4}, kY, kZ}}, {1, 8, 13}, from, to);
  }
}

TEST(Reshard, TakesTheOneCollectiveThatSuffices) {
  Sharding whole{{{}, {}}}, rows{{{kX}, {}}}, columns{{{}, {kX}}},
      sum{{{}, {}}, {kX}};
  EXPECT_EQ(kindsOf({4, 4}, sum, whole), std::vector{Kind::AllReduce});
  EXPECT_EQ(kindsOf({4, 4}, sum, rows), std::vector{Kind::ReduceScatter});
  EXPECT_EQ(kindsOf({4, 4}, rows, columns), std::vector{Kind::AllToAll});
  EXPECT_EQ(kindsOf({4, 4}, rows, whole), std::vector{Kind::AllGather});
  EXPECT_EQ(kindsOf({4, 4}, whole, rows), std::vector{Kind::Slice});
  EXPECT_EQ(kindsOf({4, 4}, {{{kX}, {kY}}}, {{{kY}, {kX}}}),
            std::vector{Kind::Permute});
}

TEST(Reshard, NestedPaddingTakesAStepForEachPart) {
  EXPECT_EQ(kindsOf({8}, {{{kX, kY}}}, {{{}}}), std::vector{Kind::AllGather});
  EXPECT_EQ(kindsOf({6}, {{{kX, kY}}}, {{{}}}),
            (std::vector{Kind::AllGather, Kind::AllGather}));
}

TEST(Reshard, CrossesMicroBatchesOnlyIfItMust) {
  auto crosses = [](const Sharding &from, const Sharding &to) {
    return std::ranges::any_of(
        reshard({8, 8}, from, to), [](const ReshardStep &step) {
          return step.communicates() && usesAxis(step.axes, kMicroAxis);
        });
  };
  // A permute with `micro` would be the cheapest.
  EXPECT_FALSE(crosses({{{kX}, {}}}, {{{kMicro}, {}}}));
  EXPECT_FALSE(crosses({{{kX, kMicro}, {}}}, {{{kY, kMicro}, {kX}}}));
  EXPECT_FALSE(crosses({{{kX}, {}}, {kY}}, {{{kData, kMicro, kY}, {kX}}}));
  EXPECT_FALSE(crosses({{{kX}, {}}, {kMicro}}, {{{}, {}}, {kMicro, kY}}));
  EXPECT_TRUE(crosses({{{kData, kMicro}, {}}}, {{{kData}, {}}}));
}

TEST(Reshard, APartialMaximumIsNoPartialSum) {
  EXPECT_EQ(kindsOf({4}, {{{}}, {kX}, Combiner::Max}, {{{}}, {kX}}),
            (std::vector{Kind::AllReduce, Kind::MakePartial}));
  Sharding rest{{{}}, {kY}, Combiner::Max};
  EXPECT_EQ(reshard({4}, {{{}}, {kX, kY}, Combiner::Max}, rest).back().result,
            rest);
}

TEST(Reshard, CountsTheCopiesAroundACollective) {
  auto scratch = [](const Shape &shape, const Sharding &from,
                    const Sharding &to) {
    return scratchElements(reshard(shape, from, to).at(0), shape, from);
  };
  Sharding whole{{{}, {}}}, rows{{{kX}, {}}}, columns{{{}, {kX}}};
  EXPECT_EQ(scratch({4, 6}, rows, whole), Shape{});
  EXPECT_EQ(scratch({5, 6}, rows, whole), Shape{36});
  EXPECT_EQ(scratch({4, 6}, {{{kContext}, {}}}, whole), Shape{24});
  EXPECT_EQ(scratch({4, 5}, columns, whole), (Shape{24, 24}));
  EXPECT_EQ(scratch({1, 6}, columns, whole), Shape{});
  EXPECT_EQ(scratch({5, 5}, rows, columns), (Shape{18, 18, 18}));
}

TEST(Reshard, RoundsSentBytesDownOnce) {
  EXPECT_EQ(sentBytes(Kind::AllReduce, 3, 4), 5);
  EXPECT_EQ(sentBytes(Kind::AllGather, 4, 16), 12);
  EXPECT_EQ(sentBytes(Kind::Permute, 4, 16), 16);
}

} // namespace
