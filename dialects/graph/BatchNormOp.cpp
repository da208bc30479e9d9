#include "dialects/graph/Formula.h"

using namespace mlir;

namespace kerf::graph {

/// The elements that go into each statistic.
static double countOf(BatchNormOp op) {
  return static_cast<double>(op.getInput().getType().getNumElements()) /
         static_cast<double>(op.getMean().getType().getNumElements());
}

IndexSpec BatchNormOp::getIndices() {
  IndexSpec spec = IndexSpec::parse(getSpec());
  if (spec.results.size() == 1)
    spec.results = {spec.operands[0], spec.results[0], spec.results[0]};
  return spec;
}

void BatchNormOp::refineRule(FactorRule &rule) {
  IndexSpec spec = getIndices();
  rule.setKind(except(spec.results[0], spec.results[1]), FactorKind::Statistic);
}

LogicalResult BatchNormOp::verify() {
  IndexSpec spec = IndexSpec::parse(getSpec());
  if (getSpec().contains(kNoFactor) || spec.results.size() != 1 ||
      !except(spec.results[0], spec.operands[0]).empty())
    return emitOpError("needs its input's indices, and those of them that a "
                       "statistic has, as in \"bchw->c\"");
  if (countOf(*this) < 2)
    return emitOpError("needs more than one element for each statistic");
  return success();
}

static Indexed average(Formula &f, BatchNormOp op, const Indexed &x) {
  return f.sum(f.mul(x, f.number(1 / countOf(op))), f.result(1).indices);
}

static Indexed scaleFor(Formula &f, BatchNormOp op, const Indexed &variance) {
  return f.map<RsqrtOp>(
      f.add(variance, f.number(op.getEpsilon().convertToDouble())));
}

SmallVector<Indexed> BatchNormOp::decompose(Formula &f) {
  // No partial sum passes through a maximum, so a statistic is reduced once,
  // and not again on its way into a running average.
  auto statistic = [&](const Indexed &x) {
    return f.map<MaxOp>({average(f, *this, x),
                         f.number(-std::numeric_limits<double>::infinity())});
  };
  Indexed x = f.operand(0), mean = statistic(x), deviation = f.sub(x, mean);
  Indexed variance = statistic(f.mul(deviation, deviation));
  // Subtracting again is cheaper than keeping the deviations.
  Indexed scale = scaleFor(f, *this, variance);
  Indexed y = f.mul(f.sub(x, mean), scale);
  double count = countOf(*this);
  return {y, mean, f.mul(variance, f.number(count / (count - 1)))};
}

void BatchNormOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    double count = countOf(*this);
    Indexed y = d.result(), dy = d.cotangent();
    Indexed shift = average(d, *this, dy);
    Indexed stretch = average(d, *this, d.mul(dy, y));
    Indexed scale =
        scaleFor(d, *this, d.mul(d.result(2), d.number((count - 1) / count)));
    Indexed centered = d.sub(dy, shift);
    return d.mul(d.sub(centered, d.mul(y, stretch)), scale);
  });
}

} // namespace kerf::graph
