#include "dialects/graph/Formula.h"
#include "dialects/graph/Scalar.h"

using namespace mlir;

namespace kerf::graph {

IndexSpec getMapIndices(Operation *op, std::optional<StringRef> spec) {
  IndexSpec indices;
  if (spec) {
    indices = IndexSpec::parse(*spec);
  } else {
    std::string all = defaultIndices(typeOf(op->getResult(0)).getRank());
    indices.results = {all};
    for (Value operand : op->getOperands())
      indices.operands.push_back(
          StringRef(all).take_back(typeOf(operand).getRank()).str());
  }
  return indices;
}

bool isOneKindOfNumber(Operation *op) {
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    return holdsFloats(operand) == holdsFloats(op->getResult(0));
  });
}

/// Operand `i`, if the op would return it with no broadcast or conversion.
static OpFoldResult unchanged(FactorOp op, unsigned i) {
  IndexSpec spec = op.getIndices();
  Value operand = op->getOperand(i);
  if (operand.getType() == op->getResult(0).getType() &&
      spec.operands[i] == spec.results[0])
    return operand;
  return {};
}

static bool isSplat(Attribute constant, int64_t number) {
  auto splat = dyn_cast_or_null<SplatElementsAttr>(constant);
  if (!splat)
    return false;
  if (isa<FloatType>(splat.getElementType()))
    return splat.getSplatValue<APFloat>().convertToDouble() ==
           static_cast<double>(number);
  return splat.getSplatValue<APInt>().getSExtValue() == number;
}

/// Folds `x ∘ identity` and `identity ∘ x`.
static OpFoldResult foldIdentity(FactorOp op, ArrayRef<Attribute> constants,
                                 int64_t identity) {
  for (unsigned i : {0, 1})
    if (isSplat(constants[i], identity))
      return unchanged(op, 1 - i);
  return {};
}

OpFoldResult AddOp::fold(FoldAdaptor adaptor) {
  return foldIdentity(*this, adaptor.getInputs(), 0);
}

void AddOp::differentiate(Derivative &d) {
  for (unsigned i : {0, 1})
    d.give(i, [&] { return d.cotangent(); });
}

OpFoldResult SubOp::fold(FoldAdaptor adaptor) {
  return isSplat(adaptor.getInputs()[1], 0) ? unchanged(*this, 0) : nullptr;
}

void SubOp::differentiate(Derivative &d) {
  d.give(0, [&] { return d.cotangent(); });
  d.give(1, [&] { return d.map<NegOp>(d.cotangent()); });
}

OpFoldResult MulOp::fold(FoldAdaptor adaptor) {
  return foldIdentity(*this, adaptor.getInputs(), 1);
}

void MulOp::differentiate(Derivative &d) {
  for (unsigned i : {0, 1})
    d.give(i, [&] { return d.mul(d.cotangent(), d.operand(1 - i)); });
}

OpFoldResult DivOp::fold(FoldAdaptor adaptor) {
  return isSplat(adaptor.getInputs()[1], 1) ? unchanged(*this, 0) : nullptr;
}

void DivOp::differentiate(Derivative &d) {
  Indexed a = d.operand(0), b = d.operand(1);
  d.give(0, [&] { return d.div(d.cotangent(), b); });
  d.give(1, [&] {
    return d.map<NegOp>(d.div(d.div(d.mul(d.cotangent(), a), b), b));
  });
}

OpFoldResult MaxOp::fold(FoldAdaptor) {
  IndexSpec spec = getIndices();
  bool same =
      getInputs()[0] == getInputs()[1] && spec.operands[0] == spec.operands[1];
  return same ? unchanged(*this, 0) : nullptr;
}

/// The operand that `wins` gets the gradient. Equal ones share it, as in
/// PyTorch.
static void giveToWinner(Derivative &d, Predicate wins) {
  for (unsigned i : {0, 1})
    d.give(i, [&] {
      Indexed self = d.operand(i), other = d.operand(1 - i);
      Indexed dy = d.cotangent(), isTie = d.compare(Predicate::Eq, self, other);
      Indexed share = d.select(isTie, d.mul(dy, d.number(0.5)), d.number(0));
      return d.select(d.compare(wins, self, other), dy, share);
    });
}

void MaxOp::differentiate(Derivative &d) { giveToWinner(d, Predicate::Gt); }

void MinOp::differentiate(Derivative &d) { giveToWinner(d, Predicate::Lt); }

void PowOp::differentiate(Derivative &d) {
  Indexed a = d.operand(0), b = d.operand(1);
  // Where a slope would be 0 · ∞, PyTorch takes it to be 0.
  auto unlessZero = [&](const Indexed &x, const Indexed &slope) {
    Indexed isZero = d.compare(Predicate::Eq, x, d.number(0));
    return d.mul(d.cotangent(), d.select(isZero, d.number(0), slope));
  };
  d.give(0, [&] {
    return unlessZero(b, d.mul(b, d.map<PowOp>({a, d.sub(b, d.number(1))})));
  });
  d.give(1, [&] { return unlessZero(a, d.mul(d.result(), d.map<LogOp>(a))); });
}

OpFoldResult NegOp::fold(FoldAdaptor) {
  auto inner = getInputs()[0].getDefiningOp<NegOp>();
  return inner && unchanged(*this, 0) ? unchanged(inner, 0) : nullptr;
}

void NegOp::differentiate(Derivative &d) {
  d.give(0, [&] { return d.map<NegOp>(d.cotangent()); });
}

OpFoldResult CopyOp::fold(FoldAdaptor) { return unchanged(*this, 0); }

void CopyOp::differentiate(Derivative &d) {
  d.give(0, [&] { return d.cotangent(); });
}

static bool areAlike(Value a, Value b) {
  return holdsFloats(a) ? holdsFloats(b) : elementOf(a) == elementOf(b);
}

LogicalResult CompareOp::verify() {
  if (!areAlike(getInputs()[0], getInputs()[1]))
    return emitOpError(
        "compares two kinds of number; convert one with graph.copy");
  if (!elementOf(getResult()).isInteger(1))
    return emitOpError("must give i1");
  return success();
}

LogicalResult SelectOp::verify() {
  if (!elementOf(getInputs()[0]).isInteger(1))
    return emitOpError("needs an i1 condition");
  if (!areAlike(getInputs()[1], getResult()) ||
      !areAlike(getInputs()[2], getResult()))
    return emitOpError(
        "mixes two kinds of number; convert one with graph.copy");
  return success();
}

void SelectOp::differentiate(Derivative &d) {
  d.give(1, [&] { return d.select(d.operand(0), d.cotangent(), d.number(0)); });
  d.give(2, [&] { return d.select(d.operand(0), d.number(0), d.cotangent()); });
}

//===----------------------------------------------------------------------===//
// Functions of one number
//===----------------------------------------------------------------------===//

void chainRule(Operation *function, Derivative &d) {
  Builder builder(function);
  d.give(0, [&] {
    // Its result, which the next op mostly saves anyway, says where the slope
    // is zero. There even an infinite gradient must stop, as in PyTorch.
    if (isa<ReluOp>(function))
      return d.select(d.compare(Predicate::Gt, d.result(), d.number(0)),
                      d.cotangent(), d.number(0));
    return d.map<ChainOp>(
        {d.operand(0), d.cotangent()},
        builder.getNamedAttr(
            "function",
            builder.getStringAttr(function->getName().stripDialect())));
  });
}

static const ScalarFunctionOp::Concept *findFunction(ChainOp op) {
  std::optional<RegisteredOperationName> name = RegisteredOperationName::lookup(
      ("graph." + op.getFunction()).str(), op.getContext());
  return name ? name->getInterface<ScalarFunctionOp>() : nullptr;
}

LogicalResult ChainOp::verify() {
  if (!findFunction(*this))
    return emitOpError() << "names \"" << getFunction()
                         << "\", which is no function of one number";
  return success();
}

Scalar ChainOp::getSlope(Scalar x) {
  return findFunction(*this)->computeSlope(x);
}

} // namespace kerf::graph
