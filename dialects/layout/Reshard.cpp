#include "dialects/layout/Reshard.h"
#include "dialects/layout/ReshardSearch.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <map>
#include <optional>

namespace kerf {
namespace {

using Kind = ReshardStep::Kind;

constexpr size_t kMostRememberedProblems = size_t{1} << 15;

bool contains(const Axes &axes, const AxisPart &part) {
  return std::ranges::find(axes, part) != axes.end();
}

/// `part` in digits, which end where one of `parts` begins or ends. If six
/// devices are seen both as 2×3 and as 3×2, neither view cuts the other.
void appendDigits(AxisPart part, const Axes &parts, Axes &digits) {
  auto nestsWithAll = [&](int64_t place) {
    return std::ranges::all_of(parts, [&](const AxisPart &other) {
      auto nests = [&](int64_t end) { return !(end % place && place % end); };
      return other.axis != part.axis ||
             (nests(other.major) && nests(other.major * other.size));
    });
  };
  while (part.size > 1) {
    int64_t end = part.major * part.size;
    for (const AxisPart &other : parts)
      for (int64_t place : {other.major, other.major * other.size})
        if (place > part.major && place < end && other.axis == part.axis &&
            part.axis != kContextAxis && nestsWithAll(place))
          end = place;
    digits.push_back({part.axis, part.major, end / part.major});
    part.size /= digits.back().size;
    part.major = end;
  }
}

ReshardProblem inDigits(ReshardProblem problem) {
  Axes parts = problem.digits();
  Axes digits;
  auto refine = [&](Axes &axes) {
    digits.clear();
    for (const AxisPart &part : axes)
      appendDigits(part, parts, digits);
    axes.swap(digits);
  };
  for (Sharding *sharding : {&problem.from, &problem.to}) {
    std::ranges::for_each(sharding->dims, refine);
    refine(sharding->partial);
    std::ranges::sort(sharding->partial);
  }
  return problem;
}

/// Takes what stays put out of a problem, which is then about one piece.
Sharding removeCommon(ReshardProblem &problem) {
  auto &[shape, from, to] = problem;
  Axes digits = problem.digits();
  // Whether the digits that could be joined to a part would leave no padding,
  // and so would cut its chunks just as they cut a dimension of that size.
  auto staysWhole = [&](const AxisPart &part, int64_t size) {
    return std::ranges::none_of(digits, [&](const AxisPart &other) {
      return other.axis == part.axis && other.major >= part.major * part.size &&
             size % (other.major * other.size / part.major) != 0;
    });
  };

  Sharding common = Sharding::replicated(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Axes &have = from.dims[dim], &want = to.dims[dim], &kept = common.dims[dim];
    kept = join({have.begin(), std::ranges::mismatch(have, want).in1});
    while (!kept.empty() &&
           !staysWhole(kept.back(),
                       ceilDiv(shape[dim], sizeOf(kept) / kept.back().size)))
      kept.pop_back();
    shape[dim] = ceilDiv(shape[dim], sizeOf(kept));
    for (Axes *axes : {&have, &want})
      llvm::erase_if(*axes, [&](auto &digit) { return overlaps(kept, digit); });
  }
  if (from.partial.empty() || from.combiner != to.combiner)
    return common;

  common.combiner = to.combiner;
  auto keepPartial = [&](auto isKept) {
    for (const AxisPart &digit : problem.from.partial)
      if (contains(problem.to.partial, digit) && isKept(digit.axis))
        common.partial.push_back(digit);
    for (Axes *axes : {&problem.from.partial, &problem.to.partial})
      llvm::erase_if(
          *axes, [&](auto &digit) { return contains(common.partial, digit); });
  };
  keepPartial([](AxisName axis) {
    return axis == kDataAxis || axis == kMicroAxis || axis == kContextAxis;
  });
  // Scattering a sum shrinks all later steps, which can pay for making it
  // again.
  if (to.combiner == Combiner::Max ||
      problem.digits().size() > kMostSearchedDigits)
    keepPartial([](AxisName) { return true; });
  return common;
}

/// One step of a route that is always there: slice where that is for good,
/// reduce, gather from the inside out, and at last make partial.
ReshardStep greedyStep(const ReshardProblem &problem) {
  const auto &[shape, from, to] = problem;
  Axes used = ReshardProblem{{}, from, {}}.digits();
  Sharding result = from;
  std::optional<int> misplaced;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    Axes have = join(from.dims[dim]), want = join(to.dims[dim]);
    auto [extra, next] = std::ranges::mismatch(have, want);
    if (extra != have.end()) {
      misplaced = dim;
    } else if (next != want.end() && !overlaps(used, *next)) {
      result.dims[dim].push_back(*next);
      return {Kind::Slice, {*next}, -1, dim, result, {}};
    }
  }
  if (!from.partial.empty()) {
    result.partial.clear();
    return {Kind::AllReduce, unite(from.partial), -1, -1, result, {}};
  }
  if (!misplaced)
    return {Kind::MakePartial, unite(to.partial), -1, -1, to, {}};
  Axes &axes = result.dims[*misplaced] = join(from.dims[*misplaced]);
  AxisPart last = axes.back();
  axes.pop_back();
  return {Kind::AllGather, {last}, *misplaced, -1, result, {}};
}

/// The planner meets a few patterns very often.
const std::vector<ReshardStep> &recall(ReshardProblem problem,
                                       int64_t devices) {
  // All sizes that are never padded have the same answer.
  for (int64_t &size : problem.shape)
    if (size % devices == 0)
      size = devices;
  thread_local std::map<ReshardProblem, std::vector<ReshardStep>> answers;
  if (auto known = answers.find(problem); known != answers.end())
    return known->second;
  if (answers.size() == kMostRememberedProblems)
    answers.clear();
  std::vector<ReshardStep> steps = searchReshard(problem);
  return answers[std::move(problem)] = std::move(steps);
}

} // namespace

std::vector<ReshardStep> reshard(const Shape &shape, const Sharding &from,
                                 const Sharding &to) {
  if (from == to)
    return {};
  ReshardProblem problem = inDigits({shape, from, to});
  Sharding common = removeCommon(problem);
  Axes digits = problem.digits();
  bool isGreedy = digits.size() > kMostSearchedDigits;
  std::vector<ReshardStep> steps =
      isGreedy ? std::vector{greedyStep(problem)}
               : recall(std::move(problem), sizeOf(digits));
  for (ReshardStep &step : steps) {
    Sharding &result = step.result;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      result.dims[dim] = join(common.dims[dim], result.dims[dim]);
    if (result.partial.empty())
      result.combiner =
          common.partial.empty() ? Combiner::Sum : common.combiner;
    result.partial = unite(common.partial, result.partial);
  }
  if (isGreedy)
    std::ranges::move(reshard(shape, steps[0].result, to),
                      std::back_inserter(steps));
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
