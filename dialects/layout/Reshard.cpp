#include "dialects/layout/Reshard.h"

#include <algorithm>
#include <map>
#include <set>

namespace kerf {
namespace {

using Kind = ReshardStep::Kind;

/// For each axis, the places at which some part begins or ends.
using Cuts = std::map<std::string, std::set<int64_t>>;

void addCuts(const Sharding &sharding, Cuts &cuts) {
  auto add = [&](const Axes &axes) {
    for (const AxisPart &part : axes)
      cuts[part.axis].insert({part.major, part.major * part.size});
  };
  std::ranges::for_each(sharding.dims, add);
  add(sharding.partial);
}

/// False when, say, one sharding sees six devices as 2×3 and the other as 3×2.
bool cutsNest(const Cuts &cuts) {
  return std::ranges::all_of(cuts, [](const auto &axis) {
    return std::ranges::adjacent_find(axis.second, [](int64_t a, int64_t b) {
             return b % a != 0;
           }) == axis.second.end();
  });
}

/// Cuts parts up, so that any two are either the same or disjoint.
Sharding refine(Sharding sharding, const Cuts &cuts) {
  auto cut = [&](Axes &axes) {
    Axes pieces;
    for (const AxisPart &part : axes) {
      int64_t major = part.major;
      for (int64_t end : cuts.at(part.axis))
        if (end > major && end <= part.major * part.size) {
          pieces.push_back({part.axis, major, end / major});
          major = end;
        }
    }
    axes = std::move(pieces);
  };
  std::ranges::for_each(sharding.dims, cut);
  cut(sharding.partial);
  return sharding;
}

bool contains(const Axes &axes, const AxisPart &part) {
  return std::ranges::find(axes, part) != axes.end();
}

class Resharder {
public:
  Resharder(const Shape &shape, Sharding from, Sharding to)
      : shape(shape), now(std::move(from)), goal(std::move(to)) {}

  std::vector<ReshardStep> run() && {
    while (slice() || reduceScatter() || allReduce() || allToAll() ||
           allGather()) {
    }
    Axes fresh;
    for (const AxisPart &part : goal.partial)
      if (!contains(now.partial, part))
        fresh.push_back(part);
    if (!fresh.empty()) {
      now = goal;
      record(Kind::MakePartial, fresh, -1, -1);
    }
    return std::move(steps);
  }

private:
  /// Whether the chunks of `dim` under the first `count` of `axes` are made of
  /// whole chunks under all of them. With padding they may not be: 5 over two
  /// devices is 3+2, but over four it is (2+2)+(1+0).
  bool nests(size_t dim, const Axes &axes, size_t count) const {
    int64_t outer = 1, all = sizeOf(axes);
    for (size_t i = 0; i < count; ++i)
      outer *= axes[i].size;
    return count == 0 || ceilDiv(shape[dim], all) * (all / outer) ==
                             ceilDiv(shape[dim], outer);
  }

  /// How many of a dimension's leading axes can stay where they are.
  size_t kept(size_t dim) const {
    const Axes &have = now.dims[dim], &want = goal.dims[dim];
    size_t count = std::ranges::mismatch(have, want).in1 - have.begin();
    while (!nests(dim, have, count) || !nests(dim, want, count))
      --count;
    return count;
  }

  /// The longest run of the axes that `dim` takes next which all pass `test`.
  template <typename Test>
  Axes wanted(size_t dim, Test test) const {
    const Axes &want = goal.dims[dim];
    size_t begin = now.dims[dim].size(), end = begin;
    if (kept(dim) != begin)
      return {};
    while (end < want.size() && test(want[end]))
      ++end;
    while (end > begin && !nests(dim, want, end))
      --end;
    return {want.begin() + static_cast<ptrdiff_t>(begin),
            want.begin() + static_cast<ptrdiff_t>(end)};
  }

  bool isFree(const AxisPart &part) const {
    return !contains(now.partial, part) &&
           std::ranges::none_of(now.dims, [&](const Axes &axes) {
             return contains(axes, part);
           });
  }

  void append(size_t dim, const Axes &axes) {
    now.dims[dim].insert(now.dims[dim].end(), axes.begin(), axes.end());
  }

  void dropPartial(const Axes &axes) {
    std::erase_if(now.partial,
                  [&](const AxisPart &part) { return contains(axes, part); });
    if (now.partial.empty())
      now.combiner = Combiner::Sum;
  }

  bool record(Kind kind, const Axes &axes, int fromDim, int toDim) {
    Sharding result = now;
    for (Axes &dim : result.dims)
      dim = join(dim);
    result.partial = unite(result.partial);
    steps.push_back({kind, join(axes), fromDim, toDim, std::move(result)});
    return true;
  }

  int rank() const { return static_cast<int>(shape.size()); }

  bool slice() {
    for (int dim = 0; dim < rank(); ++dim)
      if (Axes axes = wanted(dim, [&](auto &part) { return isFree(part); });
          !axes.empty()) {
        append(dim, axes);
        return record(Kind::Slice, axes, -1, dim);
      }
    return false;
  }

  bool reduceScatter() {
    for (int dim = 0; dim < rank(); ++dim)
      if (Axes axes = wanted(
              dim, [&](auto &part) { return contains(now.partial, part); });
          !axes.empty()) {
        append(dim, axes);
        dropPartial(axes);
        return record(Kind::ReduceScatter, axes, -1, dim);
      }
    return false;
  }

  bool allReduce() {
    Axes axes;
    for (const AxisPart &part : now.partial)
      if (now.combiner != goal.combiner || !contains(goal.partial, part))
        axes.push_back(part);
    if (axes.empty())
      return false;
    dropPartial(axes);
    return record(Kind::AllReduce, axes, -1, -1);
  }

  bool allToAll() {
    for (int from = 0; from < rank(); ++from) {
      Axes &have = now.dims[from];
      for (size_t stay = kept(from); stay < have.size(); ++stay) {
        Axes moving(have.begin() + static_cast<ptrdiff_t>(stay), have.end());
        auto moves = [&](auto &part) { return contains(moving, part); };
        for (int to = 0; to < rank(); ++to)
          if (nests(from, have, stay) && wanted(to, moves) == moving) {
            have.resize(stay);
            append(to, moving);
            return record(Kind::AllToAll, moving, from, to);
          }
      }
    }
    return false;
  }

  bool allGather() {
    for (int dim = 0; dim < rank(); ++dim) {
      Axes &have = now.dims[dim];
      if (size_t stay = kept(dim); stay < have.size()) {
        Axes axes(have.begin() + static_cast<ptrdiff_t>(stay), have.end());
        have.resize(stay);
        return record(Kind::AllGather, axes, dim, -1);
      }
    }
    return false;
  }

  const Shape &shape;
  Sharding now, goal;
  std::vector<ReshardStep> steps;
};

} // namespace

std::vector<ReshardStep> reshard(const Shape &shape, const Sharding &from,
                                 const Sharding &to) {
  if (from == to)
    return {};
  Cuts cuts;
  addCuts(from, cuts);
  addCuts(to, cuts);
  if (cutsNest(cuts))
    return Resharder(shape, refine(from, cuts), refine(to, cuts)).run();

  Sharding whole = Sharding::replicated(shape.size());
  std::vector<ReshardStep> steps = reshard(shape, from, whole);
  std::ranges::move(reshard(shape, whole, to), std::back_inserter(steps));
  return steps;
}

int64_t bufferElements(const ReshardStep &step, const Shape &shape,
                       const Sharding &before) {
  Shape input = before.localShape(shape),
        output = step.result.localShape(shape);
  if (step.toDim >= 0)
    input[step.toDim] = output[step.toDim] * sizeOf(step.axes);
  return elementsOf(input) *
         (step.kind == Kind::AllGather ? sizeOf(step.axes) : 1);
}

std::vector<int64_t> scratchElements(const ReshardStep &step,
                                     const Shape &shape,
                                     const Sharding &before) {
  if (!step.communicates())
    return {};
  int64_t ranks = sizeOf(step.axes);
  Shape input = before.localShape(shape),
        output = step.result.localShape(shape);
  // The collective's own operand and result hold whole chunks.
  Shape sent = input, received = output;
  if (step.toDim >= 0)
    sent[step.toDim] = output[step.toDim] * ranks;
  if (step.fromDim >= 0)
    received[step.fromDim] = input[step.fromDim] * ranks;
  auto countCopies = [&](int dim, const Shape &chunks, const Shape &natural) {
    if (dim < 0)
      return 0;
    bool isReordered = chunks != natural || usesAxis(step.axes, kContextAxis);
    bool isInner = elementsOf({chunks.begin(), chunks.begin() + dim}) > 1;
    return static_cast<int>(isReordered) + static_cast<int>(isInner);
  };
  std::vector<int64_t> scratch(countCopies(step.toDim, sent, input) +
                                   countCopies(step.fromDim, received, output),
                               bufferElements(step, shape, before));
  return scratch;
}

int64_t sentBytes(Kind kind, int64_t ranks, int64_t bufferBytes) {
  if (kind == Kind::Slice || kind == Kind::MakePartial)
    return 0;
  if (kind == Kind::Permute)
    return bufferBytes;
  // (P-1)·B/P, rounded down, without a product that could overflow.
  int64_t bytes = kind == Kind::AllReduce ? 2 * bufferBytes : bufferBytes;
  return bytes - ceilDiv(bytes, ranks);
}

} // namespace kerf
