// What every pass knows about an op: its iteration space, as in an einsum.

#ifndef KERF_DIALECTS_LAYOUT_FACTORRULE_H
#define KERF_DIALECTS_LAYOUT_FACTORRULE_H

#include "dialects/layout/Sharding.h"

#include <map>
#include <optional>
#include <string_view>

namespace kerf {

/// What splitting a factor across devices does.
enum class FactorKind : uint8_t {
  /// Splits operands and results alike.
  Parallel,
  /// Leaves partial each result that lacks the factor.
  Reduction,
  /// Needs a small all-reduce inside the op, as the row of a softmax does.
  Statistic,
  /// Is not allowed.
  Whole,
};

struct Factor {
  char name;
  int64_t size;
  FactorKind kind;
};

/// How an op is cut. Factors go by name, so an op's derivative and its
/// decomposition, which keep the names, can take the op's own strategy.
struct Strategy {
  std::map<char, Axes> splits;
  /// Axes over which a partial sum passes through the op, in the operands of
  /// `FactorRule::linear[linearGroup]`.
  Axes partial;
  int linearGroup = 0;
  /// For SUMMA: two parts of one size, the rows and columns of a grid. Factors
  /// that are split over the `step` axis are then taken one chunk after
  /// another, and a tensor spreads those chunks over the first of the two parts
  /// that its other factors leave free. With m on r, n on c and k on `step`,
  /// x[m, k] lies on (r, c) and so does a[k, n].
  Axes grid;

  const Axes &axesOf(char factor) const;
  auto operator<=>(const Strategy &) const = default;
};

/// The factors of each dimension of a tensor, major first. A dimension with
/// none stays whole.
using TensorFactors = std::vector<std::string>;

/// The index strings of `bi,ih->bh`.
struct IndexSpec {
  std::vector<std::string> operands, results;

  static IndexSpec parse(std::string_view text);
  std::string str() const;
  /// What is wrong with these indices for tensors of these shapes, if anything.
  std::optional<std::string>
  check(const std::vector<Shape> &operandShapes,
        const std::vector<Shape> &resultShapes) const;
};

/// In an `IndexSpec`, a dimension that belongs to no factor.
inline constexpr char kNoFactor = '_';

struct FactorRule {
  /// An integer operand whose values are positions along a factor, as token ids
  /// are along the vocabulary.
  struct Positions {
    int operand;
    char factor;
    /// A value that stands for no position.
    std::optional<int64_t> ignored;
  };

  std::vector<Factor> factors;
  std::vector<TensorFactors> operands, results;
  Combiner combiner = Combiner::Sum;
  /// The op is linear in each of these groups of operands: {{0}, {1}} for a
  /// product, {{0, 1}} for a sum. Partial sums pass through one group at a
  /// time.
  std::vector<std::vector<int>> linear;
  std::optional<Positions> positions;

  /// One factor for each index: parallel if every result has it, and otherwise
  /// a reduction.
  static FactorRule fromIndices(const IndexSpec &spec,
                                const std::vector<Shape> &operandShapes,
                                const std::vector<Shape> &resultShapes);
  /// The factors that two shapes of as many elements have in common: [6, 4] and
  /// [2, 3, 4] are [ab, c] and [a, b, c].
  static FactorRule fromReshape(const Shape &from, const Shape &to);

  const Factor *find(char name) const;
  void setKind(std::string_view names, FactorKind kind);

  /// Whether the op can be cut so. Factors that it lacks are passed over: it is
  /// then computed on each of those devices alike.
  bool allows(const Strategy &strategy) const;
  Sharding operandSharding(const Strategy &strategy, size_t operand) const;
  Sharding resultSharding(const Strategy &strategy, size_t result) const;
  /// For an op whose factors take both parts of the grid: the part along which
  /// each operand is broadcast, and then each result is reduced, in every step.
  /// A tensor that stays where it is has none. Empty for any other op.
  std::vector<Axes> steppedAxes(const Strategy &strategy) const;
  /// A factor's size on one device, in one step.
  int64_t localSize(const Strategy &strategy, char name) const;
};

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_FACTORRULE_H
