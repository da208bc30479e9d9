// Plays each reshard on simulated devices, whose elements remember where they
// came from.

#include "dialects/layout/Reshard.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

using namespace kerf;
using Kind = ReshardStep::Kind;

namespace {

/// A device's rows and columns, as global positions; -1 is padding.
using Piece = std::vector<std::vector<int64_t>>;

Piece pieceOf(const Mesh &mesh, int64_t rank, const Shape &shape,
              const Sharding &sharding) {
  Piece piece(shape.size());
  Shape local = sharding.localShape(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim)
    for (int64_t i = 0; i < local[dim]; ++i) {
      int64_t position =
          mesh.indexOf(rank, sharding.dims[dim]) * local[dim] + i;
      piece[dim].push_back(position < shape[dim] ? position : -1);
    }
  return piece;
}

/// The ranks that differ from `rank` only on `axes`, in the order of their
/// index.
std::vector<int64_t> groupOf(const Mesh &mesh, int64_t rank, const Axes &axes) {
  std::vector<int64_t> group = {rank};
  for (const AxisPart &part : axes) {
    std::vector<int64_t> longer;
    for (int64_t member : group)
      for (int64_t digit = 0; digit < part.size; ++digit)
        longer.push_back(member + (digit - mesh.indexOf(member, {part})) *
                                      mesh.strideOf(part));
    group = longer;
  }
  return group;
}

/// What `--dist-localize` makes of a step: whole chunks, padded or trimmed at
/// the end.
std::vector<Piece> play(const Mesh &mesh, const Shape &shape,
                        const ReshardStep &step,
                        const std::vector<Piece> &before) {
  std::vector<Piece> after = before;
  Shape local = step.result.localShape(shape);
  for (int64_t rank = 0; rank < std::ssize(before); ++rank) {
    std::vector<int64_t> group = groupOf(mesh, rank, step.axes);
    for (int64_t member : group)
      for (int dim = 0; dim < std::ssize(shape) && step.communicates(); ++dim)
        EXPECT_TRUE(dim == step.fromDim ||
                    before[member][dim] == before[rank][dim]);
    if (step.fromDim >= 0) {
      std::vector<int64_t> &joined = after[rank][step.fromDim] = {};
      for (int64_t member : group)
        joined.insert(joined.end(), before[member][step.fromDim].begin(),
                      before[member][step.fromDim].end());
      joined.resize(local[step.fromDim], -1);
    }
    if (step.toDim >= 0) {
      std::vector<int64_t> &cut = after[rank][step.toDim];
      cut.resize(local[step.toDim] * sizeOf(step.axes), -1);
      cut.erase(cut.begin(), cut.begin() + mesh.indexOf(rank, step.axes) *
                                               local[step.toDim]);
      cut.resize(local[step.toDim]);
    }
  }
  return after;
}

/// Every way to give each part, in any order, to the rows, the columns, a sum
/// or nothing.
std::vector<Sharding> listShardings(Axes parts) {
  std::vector<Sharding> all;
  std::ranges::sort(parts);
  do {
    for (int code = 0; code < 1 << 2 * parts.size(); ++code) {
      Sharding sharding = Sharding::replicated(2);
      for (size_t i = 0; i < parts.size(); ++i)
        if (int use = code >> 2 * i & 3; use < 2)
          sharding.dims[use] = join(sharding.dims[use], {parts[i]});
        else if (use == 2)
          sharding.partial = unite(sharding.partial, {parts[i]});
      all.push_back(sharding);
    }
  } while (std::ranges::next_permutation(parts).found);
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

void checkEveryPair(const Mesh &mesh, const std::vector<Sharding> &shardings,
                    const Shape &shape) {
  for (const Sharding &from : shardings)
    for (const Sharding &to : shardings) {
      SCOPED_TRACE(toString(from) + " to " + toString(to));
      std::vector<Piece> pieces;
      pieces.reserve(sizeOf(mesh.axes));
      for (int64_t rank = 0; rank < sizeOf(mesh.axes); ++rank)
        pieces.push_back(pieceOf(mesh, rank, shape, from));
      Sharding now = from;
      for (const ReshardStep &step : reshard(shape, from, to)) {
        // Only a reduction takes axes off a sum, and only `MakePartial` adds
        // them.
        bool reduces =
            step.kind == Kind::AllReduce || step.kind == Kind::ReduceScatter;
        ASSERT_EQ(unite(step.result.partial, reduces ? step.axes : Axes()),
                  unite(now.partial,
                        step.kind == Kind::MakePartial ? step.axes : Axes()));
        ASSERT_TRUE(step.result.isValid());
        pieces = play(mesh, shape, step, pieces);
        now = step.result;
      }
      ASSERT_EQ(now, to);
      for (int64_t rank = 0; rank < std::ssize(pieces); ++rank)
        ASSERT_EQ(pieces[rank], pieceOf(mesh, rank, shape, to));
    }
}

std::vector<Kind> kindsOf(const Shape &shape, const Sharding &from,
                          const Sharding &to) {
  std::vector<Kind> kinds;
  for (const ReshardStep &step : reshard(shape, from, to))
    kinds.push_back(step.kind);
  return kinds;
}

const AxisPart kX{"x", 1, 2}, kY{"y", 1, 2}, kZ{"z", 1, 2};

TEST(Reshard, EveryPairOnTwoAndThreeAxes) {
  for (const Axes &axes : {Axes{kX, kY}, Axes{kX, kY, kZ}})
    for (const Shape &shape : {Shape{8, 8}, Shape{5, 3}})
      checkEveryPair({axes}, listShardings(axes), shape);
}

TEST(Reshard, EveryPairOnPartsOfOneAxis) {
  // Six devices as 2×3 and as 3×2 have no parts in common.
  std::vector<Sharding> shardings = listShardings({{"x", 1, 2}, {"x", 2, 3}});
  std::ranges::copy(listShardings({{"x", 1, 3}, {"x", 3, 2}}),
                    std::back_inserter(shardings));
  checkEveryPair({{{"x", 1, 6}}}, shardings, {12, 7});
}

TEST(Reshard, TakesTheOneCollectiveThatSuffices) {
  Sharding whole{{{}, {}}}, rows{{{kX}, {}}}, columns{{{}, {kX}}},
      sum{{{}, {}}, {kX}};
  EXPECT_EQ(kindsOf({4, 4}, sum, whole), std::vector{Kind::AllReduce});
  EXPECT_EQ(kindsOf({4, 4}, sum, rows), std::vector{Kind::ReduceScatter});
  EXPECT_EQ(kindsOf({4, 4}, rows, columns), std::vector{Kind::AllToAll});
  EXPECT_EQ(kindsOf({4, 4}, rows, whole), std::vector{Kind::AllGather});
  EXPECT_EQ(kindsOf({4, 4}, whole, rows), std::vector{Kind::Slice});
}

TEST(Reshard, ShrinksBeforeItReducesAndGathersLast) {
  EXPECT_EQ(kindsOf({4, 4}, {{{kX}, {}}, {kY}}, {{{}, {kZ}}}),
            (std::vector{Kind::Slice, Kind::AllReduce, Kind::AllGather}));
}

TEST(Reshard, APartialMaximumIsNoPartialSum) {
  EXPECT_EQ(kindsOf({4}, {{{}}, {kX}, Combiner::Max}, {{{}}, {kX}}),
            (std::vector{Kind::AllReduce, Kind::MakePartial}));
}

} // namespace
