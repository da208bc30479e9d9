// Most of these are x times a function of x: a norm scales by a statistic of
// the row, softmax divides by its sum, and GeLU gates. One pattern looks for
// such a pair among the parts of a product, so their order does not matter.

#include "passes/recognize/Patterns.h"
#include "passes/recognize/Terms.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace kerf::graph {
namespace {

/// x and one other part of a product are `coefficient` times what `build`
/// gives.
struct Pairing {
  double coefficient;
  std::function<Indexed(Formula &)> build;
};

/// The coefficients of 1, x, x² and x³.
using Cubic = std::array<double, 4>;

std::optional<Cubic> matchCubic(const Indexed &y, const Indexed &x,
                                int depth = 8) {
  if (areSame(y, x))
    return Cubic{0, 1};
  if (std::optional<double> number = numberOf(y))
    return Cubic{*number};
  Operation *op = y.value.getDefiningOp();
  if (depth == 0 || !isa_and_nonnull<AddOp, MulOp, DivOp>(op))
    return std::nullopt;
  Terms operands = renamedOperands(y);
  std::optional<Cubic> a = matchCubic(skipCopies(operands[0]), x, depth - 1), b;
  if (!a)
    return std::nullopt;
  if (!isa<DivOp>(op))
    b = matchCubic(skipCopies(operands[1]), x, depth - 1);
  else if (std::optional<double> divisor = numberOf(skipCopies(operands[1])))
    b = Cubic{1 / *divisor};
  if (!b)
    return std::nullopt;
  std::array<double, 7> result{};
  for (size_t i = 0; i < 4; ++i)
    if (isa<AddOp>(op))
      result[i] = (*a)[i] + (*b)[i];
    else
      for (size_t j = 0; j < 4; ++j)
        result[i + j] += (*a)[i] * (*b)[j];
  if (result[4] != 0 || result[5] != 0 || result[6] != 0)
    return std::nullopt;
  return Cubic{result[0], result[1], result[2], result[3]};
}

/// Whether `y` is `Op` of that polynomial of `x`.
template <typename Op>
bool isFunctionOf(const Indexed &y, const Indexed &x, const Cubic &wanted) {
  Terms inner = operandsOf<Op>(y);
  std::optional<Cubic> cubic =
      inner.empty() ? std::nullopt : matchCubic(inner[0], x);
  return cubic && llvm::equal(*cubic, wanted, isClose);
}

/// `y` as a term plus a number, which is 0 if it is no such sum.
std::pair<Indexed, double> splitOffNumber(const Indexed &y) {
  Terms terms = operandsOf<AddOp>(y);
  for (size_t i = 0; i < terms.size(); ++i)
    if (std::optional<double> number = numberOf(terms[i]))
      return {terms[1 - i], *number};
  return {y, 0};
}

template <typename Op>
Pairing functionOf(const Indexed &x, double coefficient) {
  return {coefficient, [=](Formula &f) { return f.map<Op>(x); }};
}

std::optional<Pairing> matchGate(const Indexed &x, const Product::Part &gate) {
  if (gate.divides)
    return std::nullopt;
  if (isFunctionOf<SigmoidOp>(gate.term, x, {0, 1}))
    return functionOf<SiluOp>(x, 1);
  auto [curve, offset] = splitOffNumber(gate.term);
  double slope = std::sqrt(2 / std::numbers::pi);
  if (offset == 1 &&
      isFunctionOf<TanhOp>(curve, x, {0, slope, 0, 0.044715 * slope}))
    return functionOf<GeluTanhOp>(x, 2);
  if (offset == 1 && isFunctionOf<ErfOp>(curve, x, {0, std::sqrt(0.5)}))
    return functionOf<GeluOp>(x, 2);
  return std::nullopt;
}

template <typename Op>
Indexed createNorm(Formula &f, const Indexed &x, double epsilon) {
  return {f.create<Op>(x.value.getType(), Type(), x.value, APFloat(epsilon))
              .getResult(),
          x.indices};
}

/// What `x` is centred from, if it is `y - mean(y)` over y's last dimension.
std::optional<Indexed> matchCentred(const Indexed &x) {
  Terms terms = operandsOf<SubOp>(x);
  if (terms.empty() || !terms[0].indices.ends_with(x.indices.back()))
    return std::nullopt;
  auto mean = matchMean(terms[1], x.indices.back());
  if (!mean || !isClose(mean->second, 1) || !areSame(mean->first, terms[0]))
    return std::nullopt;
  return terms[0];
}

/// x / √(c·mean(x²) + ε) is a norm with ε/c, over √c.
std::optional<Pairing> matchNorm(const Indexed &x, const Product::Part &scale) {
  Terms root = scale.divides ? operandsOf<SqrtOp>(scale.term)
                             : operandsOf<RsqrtOp>(scale.term);
  if (root.empty() || x.indices.empty())
    return std::nullopt;
  auto [variance, offset] = splitOffNumber(root[0]);
  auto mean = matchMean(variance, x.indices.back());
  if (!mean || mean->second <= 0 || offset < 0 ||
      matchCubic(mean->first, x) != Cubic{0, 0, 1})
    return std::nullopt;
  double epsilon = offset / mean->second;
  return Pairing{1 / std::sqrt(mean->second), [=](Formula &f) {
                   std::optional<Indexed> raw = matchCentred(x);
                   return raw ? createNorm<LayerNormOp>(f, *raw, epsilon)
                              : createNorm<RmsNormOp>(f, x, epsilon);
                 }};
}

/// Softmax does not change when a row is shifted, as it is by its maximum.
Indexed withoutShift(const Indexed &x) {
  Terms terms = operandsOf<SubOp>(x);
  bool isShift = !terms.empty() && terms[0].indices == x.indices &&
                 !llvm::is_contained(terms[1].indices, x.indices.back());
  return isShift ? terms[0] : x;
}

/// If `total` sums exp(x) over `index`, the last dimension of x: x, and the
/// multiple of that sum that it is.
std::optional<std::pair<Indexed, double>> matchSumOfPowers(const Indexed &total,
                                                           char index) {
  auto mean = matchMean(total, index);
  Terms x = mean ? operandsOf<ExpOp>(mean->first) : Terms();
  if (x.empty() || !x[0].indices.ends_with(index))
    return std::nullopt;
  return std::pair(x[0],
                   mean->second / static_cast<double>(sizeOf(x[0], index)));
}

std::optional<Pairing> matchSoftmax(const Indexed &powers,
                                    const Product::Part &total) {
  Terms x = operandsOf<ExpOp>(powers);
  if (!total.divides || x.empty() || x[0].indices.empty())
    return std::nullopt;
  auto sum = matchSumOfPowers(total.term, x[0].indices.back());
  if (!sum || !areSame(sum->first, x[0]))
    return std::nullopt;
  return Pairing{1 / sum->second, [logits = withoutShift(x[0])](Formula &f) {
                   return Indexed{f.create<SoftmaxOp>(logits.value.getType(),
                                                      logits.value),
                                  logits.indices};
                 }};
}

template <typename Op>
LogicalResult recognizePair(Op op, PatternRewriter &rewriter) {
  // The whole product is matched at its root.
  if (!holdsFloats(op) ||
      (op->hasOneUse() && isa<MulOp, DivOp>(*op->user_begin())))
    return failure();
  Indexed root = indexed(op);
  Product product(root);
  for (const Product::Part &x : product.parts)
    for (const Product::Part &other : product.parts)
      for (auto match : {matchGate, matchNorm, matchSoftmax}) {
        std::optional<Pairing> pair;
        if (x.divides || &x == &other || !(pair = match(x.term, other)))
          continue;
        Formula f(rewriter, op.getLoc());
        Indexed y = pair->build(f);
        for (const Product::Part &part : product.parts)
          if (&part != &x && &part != &other)
            y = part.divides ? f.div(y, part.term) : f.mul(y, part.term);
        if (double scale = product.coefficient * pair->coefficient;
            !isClose(scale, 1))
          y = f.mul(y, f.number(scale));
        replace(rewriter, root, y);
        return success();
      }
  return failure();
}

/// The logits, if `y` is their log-softmax over `index`, their last dimension.
std::optional<Indexed> matchLogSoftmax(const Indexed &y, char index) {
  if (Terms p = operandsOf<LogOp>(y); !p.empty())
    if (Terms x = operandsOf<SoftmaxOp>(p[0]); !x.empty() &&
                                               x[0].indices.ends_with(index) &&
                                               p[0].indices.ends_with(index))
      return x[0];

  // x - log Σ exp(x), or x - (m + log Σ exp(x - m)).
  Terms terms = operandsOf<SubOp>(y);
  if (terms.empty())
    return std::nullopt;
  Terms addends = operandsOf<AddOp>(terms[1]);
  if (!addends.empty() && !addends[0].value.getDefiningOp<LogOp>())
    std::swap(addends[0], addends[1]);
  Terms total = operandsOf<LogOp>(addends.empty() ? terms[1] : addends[0]);
  auto sum = total.empty() ? std::nullopt : matchSumOfPowers(total[0], index);
  if (!sum || !isClose(sum->second, 1))
    return std::nullopt;
  if (addends.empty())
    return areSame(sum->first, terms[0])
               ? std::optional(withoutShift(sum->first))
               : std::nullopt;
  Terms shifted = operandsOf<SubOp>(sum->first);
  if (shifted.empty() || !areSame(shifted[0], terms[0]) ||
      !areSame(shifted[1], addends[1]) || !terms[0].indices.ends_with(index) ||
      llvm::is_contained(shifted[1].indices, index))
    return std::nullopt;
  return terms[0];
}

/// A log-softmax that is read at one label in each row.
LogicalResult recognizeCrossEntropy(TakeOp take, PatternRewriter &rewriter) {
  Indexed root = indexed(take);
  Terms operands = renamedOperands(root, "z");
  std::optional<Indexed> logits = matchLogSoftmax(skipCopies(operands[0]), 'z');
  if (!logits)
    return failure();
  std::string rows = logits->indices.substr(0, logits->indices.size() - 1);
  if (!std::ranges::is_permutation(rows, operands[1].indices))
    return failure();
  Formula f(rewriter, take.getLoc());
  Value labels = transposed(f, operands[1], rows).value;
  auto losses = f.create<CrossEntropyOp>(f.tensor(shapeOf(labels)), Type(),
                                         logits->value, labels);
  replace(rewriter, root, f.map<NegOp>(Indexed{losses.getResult(), rows}));
  return success();
}

} // namespace

void addRowPatterns(RewritePatternSet &patterns) {
  patterns.add(recognizePair<MulOp>);
  patterns.add(recognizePair<DivOp>);
  patterns.add(recognizeCrossEntropy);
}

} // namespace kerf::graph
