#include "dialects/graph/Formula.h"

using namespace mlir;

namespace kerf::graph {

/// The indices of a tensor's rows: all but the last.
static std::string rowsOf(const std::string &indices) {
  return indices.substr(0, indices.size() - 1);
}

static Shape rowShapeOf(Value tensor) {
  return typeOf(tensor).getShape().drop_back();
}

/// For an op over the last dimension; a scalar then fails to verify.
static std::string rowIndices(Value tensor) {
  return defaultIndices(std::max<int64_t>(typeOf(tensor).getRank(), 1));
}

static void markLastAsStatistic(FactorRule &rule) {
  rule.setKind(rule.operands[0].back(), FactorKind::Statistic);
}

static Indexed rowMean(Formula &f, const Indexed &x) {
  return f.mul(f.sum(x, rowsOf(x.indices)),
               f.number(1 / static_cast<double>(shapeOf(x.value).back())));
}

//===----------------------------------------------------------------------===//
// SoftmaxOp
//===----------------------------------------------------------------------===//

IndexSpec SoftmaxOp::getIndices() {
  return {{rowIndices(getInput())}, {rowIndices(getInput())}};
}

void SoftmaxOp::refineRule(FactorRule &rule) { markLastAsStatistic(rule); }

SmallVector<Indexed> SoftmaxOp::decompose(Formula &f) {
  Indexed x = f.operand(0);
  std::string rows = rowsOf(x.indices);
  Indexed e = f.map<ExpOp>(f.sub(x, f.reduce(Reduction::Max, x, rows)));
  return {f.div(e, f.sum(e, rows))};
}

void SoftmaxOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    Indexed y = d.result(), dy = d.cotangent();
    return d.mul(y, d.sub(dy, d.sum(d.mul(dy, y), rowsOf(y.indices))));
  });
}

//===----------------------------------------------------------------------===//
// LayerNormOp, RmsNormOp
//===----------------------------------------------------------------------===//

static IndexSpec normIndices(Operation *op) {
  std::string all = rowIndices(op->getOperand(0));
  IndexSpec spec{{all}, {all, rowsOf(all)}};
  spec.results.resize(op->getNumResults());
  return spec;
}

/// The normalised rows, and the scale that did it.
static SmallVector<Indexed> scaleRows(Formula &f, const Indexed &x,
                                      double epsilon) {
  Indexed scale =
      f.map<RsqrtOp>(f.add(rowMean(f, f.mul(x, x)), f.number(epsilon)));
  return {f.mul(x, scale), scale};
}

/// From the result rather than the input, which therefore need not be saved.
static Indexed normGradient(Derivative &d, bool centered) {
  Indexed scale = d.saveStatistic(rowShapeOf(d.result().value));
  Indexed y = d.result(), dy = d.cotangent();
  Indexed tangent = d.sub(dy, d.mul(y, rowMean(d, d.mul(dy, y))));
  return d.mul(centered ? d.sub(tangent, rowMean(d, dy)) : tangent, scale);
}

IndexSpec LayerNormOp::getIndices() { return normIndices(*this); }

void LayerNormOp::refineRule(FactorRule &rule) { markLastAsStatistic(rule); }

SmallVector<Indexed> LayerNormOp::decompose(Formula &f) {
  Indexed x = f.operand(0);
  return scaleRows(f, f.sub(x, rowMean(f, x)), getEpsilon().convertToDouble());
}

void LayerNormOp::differentiate(Derivative &d) {
  d.give(0, [&] { return normGradient(d, /*centered=*/true); });
}

IndexSpec RmsNormOp::getIndices() { return normIndices(*this); }

void RmsNormOp::refineRule(FactorRule &rule) { markLastAsStatistic(rule); }

SmallVector<Indexed> RmsNormOp::decompose(Formula &f) {
  return scaleRows(f, f.operand(0), getEpsilon().convertToDouble());
}

void RmsNormOp::differentiate(Derivative &d) {
  d.give(0, [&] { return normGradient(d, /*centered=*/false); });
}

//===----------------------------------------------------------------------===//
// CrossEntropyOp
//===----------------------------------------------------------------------===//

IndexSpec CrossEntropyOp::getIndices() {
  std::string all = rowIndices(getLogits());
  return {{all, rowsOf(all)}, std::vector(getNumResults(), rowsOf(all))};
}

void CrossEntropyOp::refineRule(FactorRule &rule) {
  markLastAsStatistic(rule);
  rule.positions = {1, rule.operands[0].back()[0], kIgnoredLabel};
}

/// `x` at each row's label, and zero elsewhere.
static Indexed atLabel(Formula &f, const Indexed &x) {
  Indexed logits = f.operand(0);
  Indexed classes = f.iota(logits.indices.back(), shapeOf(logits.value).back());

  Indexed labels = f.copy(f.operand(1), logits.indices, shapeOf(logits.value));
  return f.select(f.compare(Predicate::Eq, classes, labels), x, f.number(0));
}

/// `x` in the rows that have a label, and zero in the others.
static Indexed whereLabelled(Formula &f, const Indexed &x) {
  return f.select(f.compare(Predicate::Ne, f.operand(1),
                            f.integer(CrossEntropyOp::kIgnoredLabel)),
                  x, f.number(0));
}

SmallVector<Indexed> CrossEntropyOp::decompose(Formula &f) {
  Indexed x = f.operand(0);
  std::string rows = rowsOf(x.indices);
  Indexed top = f.reduce(Reduction::Max, x, rows);
  Indexed total = f.sum(f.map<ExpOp>(f.sub(x, top)), rows);
  Indexed chosen = f.sum(atLabel(f, x), rows);
  Indexed logSumExp = f.add(top, f.map<LogOp>(total));
  return {whereLabelled(f, f.sub(logSumExp, chosen)), logSumExp};
}

void CrossEntropyOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    Indexed logSumExp = d.saveStatistic(rowShapeOf(getLogits()));
    Indexed probability = d.map<ExpOp>(d.sub(d.operand(0), logSumExp));
    return d.mul(d.sub(probability, atLabel(d, d.number(1))),
                 whereLabelled(d, d.cotangent()));
  });
}

//===----------------------------------------------------------------------===//
// RopeOp
//===----------------------------------------------------------------------===//

IndexSpec RopeOp::getIndices() {
  std::string all =
      defaultIndices(std::max<int64_t>(getInput().getType().getRank(), 3));
  std::string table = {all[1], all.back()};
  return {{all, table, table}, {all}};
}

void RopeOp::refineRule(FactorRule &rule) {
  rule.setKind(rule.operands[0].back(), FactorKind::Whole);
  rule.linear = {{0}};
}

LogicalResult RopeOp::verify() {
  int64_t size = getType().getShape().back();
  if (!getStride() && size % 2)
    return emitOpError() << "needs a last dimension of even size, not " << size;
  if (getStride() && getStrideAttr().getInt() > size / 2)
    return emitOpError() << "needs a stride of at most half of " << size
                         << ", not " << getStrideAttr().getInt();
  return success();
}

namespace {
/// Moves each element of a pair x₁, x₂ to the other's place.
struct Pairs {
  Pairs(Formula &f, RopeOp op)
      : f(f), size(op.getType().getShape().back()),
        stride(op.getStride() ? op.getStrideAttr().getInt() : size / 2) {}

  /// [0, x₁] and [x₂, 0] if there is one pair. With more, the zeros are
  /// elements of the neighbours instead.
  std::pair<Indexed, Indexed> moved(const Indexed &x) const {
    int64_t dim = std::ssize(x.indices) - 1;
    return {f.slice(x, dim, -stride, size), f.slice(x, dim, stride, size)};
  }

  /// `a - b`, of two moved tensors, leaving out those neighbours: `a` counts in
  /// the first halves if `leadsFirst`, and otherwise in the second.
  Indexed difference(const Indexed &a, const Indexed &b,
                     bool leadsFirst) const {
    if (2 * stride == size)
      return f.sub(a, b);
    Indexed place = f.iota(a.indices.back(), size);
    Indexed half = f.map<QuotientOp>({place, f.integer(stride)});
    Indexed pair = f.map<QuotientOp>({place, f.integer(2 * stride)});
    Indexed isA = f.compare(leadsFirst ? Predicate::Eq : Predicate::Ne, half,
                            f.add(pair, pair));
    return f.select(isA, a, f.map<NegOp>(b));
  }

  Formula &f;
  int64_t size, stride;
};
} // namespace

SmallVector<Indexed> RopeOp::decompose(Formula &f) {
  Pairs pairs(f, *this);
  auto [first, second] = pairs.moved(f.operand(0));
  Indexed kept = f.mul(f.operand(0), f.operand(1));
  return {
      f.add(kept, f.mul(pairs.difference(first, second, false), f.operand(2)))};
}

void RopeOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    Pairs pairs(d, *this);
    auto [first, second] = pairs.moved(d.cotangent());
    auto [firstSin, secondSin] = pairs.moved(d.operand(2));
    return d.add(d.mul(d.cotangent(), d.operand(1)),
                 pairs.difference(d.mul(second, secondSin),
                                  d.mul(first, firstSin), true));
  });
}

//===----------------------------------------------------------------------===//
// AttentionOp, AttentionGradOp
//===----------------------------------------------------------------------===//

namespace {
/// Batch, queries (s), keys (t), key heads (k), group, head size (d), and the
/// values' size (e) if it is another.
struct AttentionIndices {
  template <typename Op>
  explicit AttentionIndices(Op op) {
    bool isGrouped = typeOf(op.getQ()).getRank() > 4;
    auto sizeOf = [](Value x) { return typeOf(x).getShape().take_back(); };
    char valueSize = sizeOf(op.getK()) == sizeOf(op.getV()) ? 'd' : 'e';
    std::string rows = isGrouped ? "bskg" : "bsk";
    q = rows + 'd';
    v = std::string("btk") + valueSize;
    out = rows + valueSize;
    statistic = isGrouped ? "bkgs" : "bks";
    if (op.getMask())
      optional.emplace_back("bt");
    if (op.getSeeds())
      optional.push_back(rows);
  }
  std::string q, k = "btkd", v, out, statistic;
  /// Of the operands that may be absent, and are not.
  std::vector<std::string> optional;
};
} // namespace

static void markKeysAndSizesAsWhole(FactorRule &rule) {
  rule.setKind("td", FactorKind::Whole);
  rule.setKind(rule.operands[2].back(), FactorKind::Whole);
}

template <typename Op>
static LogicalResult verifyAttention(Op op) {
  if (op.getWindow() && !op.getCausal())
    return op.emitOpError("has a window, which needs `causal`");
  if (FloatAttr cap = op.getSoftcapAttr();
      cap && !(cap.getValueAsDouble() >= 1e-6 && cap.getValueAsDouble() <= 1e6))
    return op.emitOpError() << "needs a softcap from 1e-6 to 1e6, not " << cap;
  FloatAttr rate = op.getDropoutAttr();
  if (rate && !(rate.getValueAsDouble() >= 0 && rate.getValueAsDouble() <= 1))
    return op.emitOpError() << "needs a dropout from 0 to 1, not " << rate;
  if (op.getSeeds() && !rate)
    return op.emitOpError("has seeds, which need `dropout`");
  return success();
}

IndexSpec AttentionOp::getIndices() {
  AttentionIndices i(*this);
  IndexSpec spec{{i.q, i.k, i.v}, {i.out, i.statistic}};
  llvm::append_range(spec.operands, i.optional);
  spec.results.resize(getNumResults());
  return spec;
}

void AttentionOp::refineRule(FactorRule &rule) {
  markKeysAndSizesAsWhole(rule);
}

LogicalResult AttentionOp::verify() { return verifyAttention(*this); }

void AttentionOp::differentiate(Derivative &d) {
  // [b, s, k…, d] gives [b, k…, s].
  Shape shape = rowShapeOf(getQ());
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  Value statistic = d.saveStatistic(shape).value;
  auto grad = d.create<AttentionGradOp>(
      getQ().getType(), getK().getType(), getV().getType(), getQ(), getK(),
      getV(), d.result().value, statistic, d.cotangent().value, getMask(),
      getSeeds(), getScaleAttr(), getCausalAttr(), getWindowAttr(),
      getSoftcapAttr(), getDropoutAttr(), getFoldedAttr());
  for (unsigned i : {0, 1, 2})
    d.give(i, [&] { return Indexed{grad.getResult(i), d.operand(i).indices}; });
}

IndexSpec AttentionGradOp::getIndices() {
  AttentionIndices i(*this);
  IndexSpec spec{{i.q, i.k, i.v, i.out, i.statistic, i.out}, {i.q, i.k, i.v}};
  llvm::append_range(spec.operands, i.optional);
  return spec;
}

void AttentionGradOp::refineRule(FactorRule &rule) {
  markKeysAndSizesAsWhole(rule);
  rule.linear = {{5}};
}

LogicalResult AttentionGradOp::verify() { return verifyAttention(*this); }

} // namespace kerf::graph
