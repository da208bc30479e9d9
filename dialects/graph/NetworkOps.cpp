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
  if (int64_t size = getType().getShape().back(); size % 2)
    return emitOpError() << "needs a last dimension of even size, not " << size;
  return success();
}

/// [0, x₁] and [x₂, 0].
static std::pair<Indexed, Indexed> movedHalves(Formula &f, const Indexed &x) {
  int64_t dim = std::ssize(x.indices) - 1, size = shapeOf(x.value).back();
  return {f.slice(x, dim, -size / 2, size), f.slice(x, dim, size / 2, size)};
}

SmallVector<Indexed> RopeOp::decompose(Formula &f) {
  auto [first, second] = movedHalves(f, f.operand(0));
  return {f.add(f.mul(f.operand(0), f.operand(1)),
                f.mul(f.sub(first, second), f.operand(2)))};
}

void RopeOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    auto [first, second] = movedHalves(d, d.cotangent());
    auto [firstSin, secondSin] = movedHalves(d, d.operand(2));
    return d.add(d.mul(d.cotangent(), d.operand(1)),
                 d.sub(d.mul(second, secondSin), d.mul(first, firstSin)));
  });
}

//===----------------------------------------------------------------------===//
// AttentionOp, AttentionGradOp
//===----------------------------------------------------------------------===//

namespace {
/// Batch, queries (s), keys (t), key heads (k), group, and head size (d).
struct AttentionIndices {
  explicit AttentionIndices(Value query) {
    bool isGrouped = typeOf(query).getRank() > 4;
    q = isGrouped ? "bskgd" : "bskd";
    statistic = isGrouped ? "bkgs" : "bks";
  }
  std::string q, statistic, kv = "btkd", mask = "bt";
};
} // namespace

IndexSpec AttentionOp::getIndices() {
  AttentionIndices i(getQ());
  IndexSpec spec{{i.q, i.kv, i.kv, i.mask}, {i.q, i.statistic}};
  spec.operands.resize(getNumOperands());
  spec.results.resize(getNumResults());
  return spec;
}

void AttentionOp::refineRule(FactorRule &rule) {
  rule.setKind("td", FactorKind::Whole);
}

void AttentionOp::differentiate(Derivative &d) {
  // [b, s, k…, d] gives [b, k…, s].
  Shape shape = rowShapeOf(getQ());
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  Value statistic = d.saveStatistic(shape).value;
  auto grad = d.create<AttentionGradOp>(
      getQ().getType(), getK().getType(), getV().getType(), getQ(), getK(),
      getV(), d.result().value, statistic, d.cotangent().value, getMask(),
      getScaleAttr(), getCausalAttr(), getFoldedAttr());
  for (unsigned i : {0, 1, 2})
    d.give(i, [&] { return Indexed{grad.getResult(i), d.operand(i).indices}; });
}

IndexSpec AttentionGradOp::getIndices() {
  AttentionIndices i(getQ());
  IndexSpec spec{{i.q, i.kv, i.kv, i.q, i.statistic, i.q, i.mask},
                 {i.q, i.kv, i.kv}};
  spec.operands.resize(getNumOperands());
  return spec;
}

void AttentionGradOp::refineRule(FactorRule &rule) {
  rule.setKind("td", FactorKind::Whole);
  rule.linear = {{5}};
}

} // namespace kerf::graph
