#include "passes/planner/cost/Spread.h"

#include "dialects/layout/Sharding.h"

#include <algorithm>
#include <numeric>

namespace kerf::planner {

namespace {
/// A digit of a rank's number.
struct Digit {
  int64_t stride, size;
};

/// The digits whose stride is less than a domain make blocks of consecutive
/// ranks, each of which interleaves `span / members` groups. The other digits
/// lead to other domains.
struct Blocks {
  int64_t span = 1, members = 1, perGroup = 1;
};
} // namespace

static Blocks blocksOf(const Mesh &mesh, const Axes &axes, int64_t domainSize) {
  std::vector<Digit> digits;
  digits.reserve(axes.size());
  for (const AxisPart &part : axes)
    if (part.size > 1)
      digits.push_back({mesh.strideOf(part), part.size});
  std::ranges::sort(digits, {}, &Digit::stride);
  Blocks blocks;
  for (auto [stride, size] : digits) {
    // A digit that continues the last one only makes its block longer.
    if (stride < domainSize || stride == blocks.span) {
      blocks.span = stride * size;
      blocks.members *= size;
    } else {
      blocks.perGroup *= size;
    }
  }
  return blocks;
}

/// How many blocks there are before their places in the domains repeat.
static int64_t distinctBlocks(const Mesh &mesh, int64_t span,
                              int64_t domainSize) {
  return std::min(sizeOf(mesh.axes) / span,
                  domainSize / std::gcd(span, domainSize));
}

static Spread spreadOf(const Mesh &mesh, Blocks blocks, int64_t domainSize) {
  auto [span, members, perGroup] = blocks;
  int64_t touched = 1, shortest = std::min(span, domainSize), leaving = 0;
  // Where the last block that a boundary cuts has ended.
  int64_t sharedDomain = -1;
  for (int64_t i = 0, n = distinctBlocks(mesh, span, domainSize); i < n; ++i) {
    int64_t first = i * span, last = first + span - 1;
    int64_t from = first / domainSize, to = last / domainSize;
    if (from == to)
      continue;
    touched = std::max(touched, to - from + 1);
    shortest = std::min(
        {shortest, domainSize - first % domainSize, last % domainSize + 1});
    leaving = std::max<int64_t>(leaving, from == sharedDomain ? 2 : 1);
    sharedDomain = to;
  }
  if (perGroup > 1)
    leaving = ceilDiv(domainSize - std::gcd(span, domainSize), span) + 1;
  int64_t interleaved = span / members;
  return {std::min(touched, members) * perGroup,
          std::max<int64_t>(shortest / interleaved, 1),
          std::min(leaving * interleaved, domainSize)};
}

Spread spreadOf(const Mesh &mesh, const Axes &axes,
                const std::vector<int64_t> &stages, int64_t domainSize) {
  int64_t count = std::max<int64_t>(std::ssize(stages), 1);
  if (sizeOf(mesh.axes) <= domainSize)
    return {1, sizeOf(axes) * count, 0};
  Blocks blocks = blocksOf(mesh, axes, domainSize);
  if (count == 1)
    return spreadOf(mesh, blocks, domainSize);
  auto [first, last] = std::ranges::minmax(stages);
  if (spreadOfPairs(mesh, first, last, domainSize).domains > 1) {
    blocks.perGroup *= count;
    return spreadOf(mesh, blocks, domainSize);
  }
  Spread spread = spreadOf(mesh, blocks, domainSize);
  return {spread.domains, spread.fewest * count, ceilDiv(spread.groups, count)};
}

Spread spreadOfPairs(const Mesh &mesh, int64_t oneStage, int64_t otherStage,
                     int64_t domainSize) {
  int64_t stages = mesh.sizeOf(kStageAxis),
          stride = mesh.strideOf({kStageAxis, 1, stages}),
          span = stride * stages;
  auto [first, last] = std::minmax(oneStage, otherStage);
  if (first != last)
    for (int64_t i = 0, n = distinctBlocks(mesh, span, domainSize); i < n; ++i)
      if ((i * span + first * stride) / domainSize !=
          (i * span + (last + 1) * stride - 1) / domainSize)
        return {2, 1, std::min(stride, domainSize)};
  return {1, 2, 0};
}

} // namespace kerf::planner
