// Indices: a, b… are the tokens or their slots, k a token's choices and j their
// slots, q the sources, x the experts or their banks, and i and o the widths.

#include "dialects/graph/ExpertOps.h"

#include "dialects/graph/Formula.h"

#include <limits>

using namespace mlir;

#define GET_OP_CLASSES
#include "dialects/graph/ExpertOps.cpp.inc"

namespace kerf::graph {

void GraphDialect::addExpertOps() {
  addOperations<
#define GET_OP_LIST
#include "dialects/graph/ExpertOps.cpp.inc"
      >();
}

static int64_t rankOf(Value tensor) { return typeOf(tensor).getRank(); }

/// Of all but the last dimension.
static std::string tokenIndices(Value choices) {
  return defaultIndices(rankOf(choices) - 1);
}

static LogicalResult verifyChoices(Operation *op, Value choices) {
  if (rankOf(choices) < 2 || rankOf(choices) > 5)
    return op->emitOpError(
        "needs choices of [tokens…, k], with 1 to 4 dimensions of tokens");
  return success();
}

//===----------------------------------------------------------------------===//
// TopKOp
//===----------------------------------------------------------------------===//

IndexSpec TopKOp::getIndices() {
  std::string rows = tokenIndices(getScores());
  return {{rows + "x"}, {rows + "k"}};
}

void TopKOp::refineRule(FactorRule &rule) {
  rule.setKind("x", FactorKind::Statistic);
}

LogicalResult TopKOp::verify() {
  int64_t size = shapeOf(getScores()).back(), k = shapeOf(getResult()).back();
  if (k > size)
    return emitOpError() << "picks " << k << " of only " << size << " elements";
  if (getType().getRank() > 7)
    return emitOpError("takes up to 7 dimensions");
  return success();
}

/// An element's rank is the number of those that come before it. That takes two
/// kernels whatever k is, and a row of experts is short.
SmallVector<Indexed> TopKOp::decompose(Formula &f) {
  std::string rows = tokenIndices(getScores());
  int64_t size = shapeOf(getScores()).back();
  Type f32 = Float32Type::get(getContext());
  Indexed given = f.operand(0);
  Indexed own = f.select(f.compare(Predicate::Eq, given, given), given,
                         f.number(-std::numeric_limits<double>::infinity()));
  Indexed other{own.value, rows + "y"};
  auto count = [&](Predicate predicate) {
    return f.select(f.compare(predicate, own, other), f.number(1), f.number(0));
  };
  Indexed isLater =
      f.compare(Predicate::Gt, f.iota('x', size), f.iota('y', size));
  Indexed rank =
      f.sum(f.select(isLater, count(Predicate::Le), count(Predicate::Lt)),
            own.indices);
  Indexed wanted = f.convert(f.iota('k', shapeOf(getResult()).back()), f32);
  return {f.sum(f.select(f.compare(Predicate::Eq, rank, wanted),
                         f.convert(f.iota('x', size), f32), f.number(0)),
                rows + "k")};
}

//===----------------------------------------------------------------------===//
// ExpertLinearOp
//===----------------------------------------------------------------------===//

IndexSpec ExpertLinearOp::getIndices() {
  std::string tokens = tokenIndices(getChoices());
  auto rowsOf = [&](Value tensor) {
    return rankOf(tensor) > rankOf(getChoices()) ? tokens + "k" : tokens;
  };
  return {{rowsOf(getInput()) + "i", "xoi", tokens + "k"},
          {rowsOf(getResult()) + "o"}};
}

void ExpertLinearOp::refineRule(FactorRule &rule) {
  rule.linear = {{0}, {1}};
  rule.positions = {2, 'x', std::nullopt};
}

LogicalResult ExpertLinearOp::verify() {
  return verifyChoices(*this, getChoices());
}

//===----------------------------------------------------------------------===//
// RouteOp, DispatchOp, CombineOp
//===----------------------------------------------------------------------===//

TokenForm::TokenForm(Value tokens, Value places, Value sorted)
    : hasWidth(rankOf(sorted) > rankOf(places) + int64_t{kFirstSlotDim}),
      hasChoices(rankOf(tokens) - hasWidth >= rankOf(places)) {}

/// Makes the batch two factors: the source, and the row within it. No sum over
/// tokens or banks is left, since each device sorts its own.
static void cutBatchIntoSources(FactorRule &rule) {
  for (Factor &factor : rule.factors) {
    factor.kind = factor.name == 'k' ? FactorKind::Whole : FactorKind::Parallel;
    if (factor.name == 'a')
      factor.size /= rule.find('q')->size;
  }
  for (auto *tensors : {&rule.operands, &rule.results})
    for (TensorFactors &tensor : *tensors)
      if (tensor.front() == "a")
        tensor.front() = "qa";
}

/// For the tokens, the places and the sorted rows. The slots' sizes are not the
/// tokens', so only the rule names them.
static std::array<std::string, 3> moveIndices(Value tokens, Value places,
                                              Value sorted) {
  TokenForm form(tokens, places, sorted);
  std::string all = tokenIndices(places), width = form.hasWidth ? "i" : "";
  return {all + (form.hasChoices ? "k" : "") + width, all + "k",
          "qx" + std::string(rankOf(places), kNoFactor) + width};
}

static void refineMoveRule(FactorRule &rule, TensorFactors &sorted,
                           Value places) {
  for (auto [dim, name] : llvm::enumerate(tokenIndices(places)))
    sorted[kFirstSlotDim + dim] = name;
  cutBatchIntoSources(rule);
  rule.linear = {{0}};
}

IndexSpec RouteOp::getIndices() {
  std::string choices = tokenIndices(getChoices()) + "k";
  return {{choices}, {choices, "qx_"}};
}

void RouteOp::refineRule(FactorRule &rule) { cutBatchIntoSources(rule); }

LogicalResult RouteOp::verify() { return verifyChoices(*this, getChoices()); }

IndexSpec DispatchOp::getIndices() {
  auto [tokens, places, sorted] =
      moveIndices(getTokens(), getPlaces(), getSorted());
  return {{tokens, places}, {sorted}};
}

void DispatchOp::refineRule(FactorRule &rule) {
  refineMoveRule(rule, rule.results[0], getPlaces());
}

LogicalResult DispatchOp::verify() { return verifyChoices(*this, getPlaces()); }

template <typename Transpose>
static void giveTranspose(Derivative &d) {
  d.give(0, [&]() -> Indexed {
    Value dy = d.cotangent().value;
    Indexed x = d.operand(0);
    return {d.create<Transpose>(d.tensor(shapeOf(x.value), elementOf(dy)), dy,
                                d.operand(1).value),
            x.indices};
  });
}

void DispatchOp::differentiate(Derivative &d) { giveTranspose<CombineOp>(d); }

IndexSpec CombineOp::getIndices() {
  auto [tokens, places, sorted] =
      moveIndices(getTokens(), getPlaces(), getSorted());
  return {{sorted, places}, {tokens}};
}

void CombineOp::refineRule(FactorRule &rule) {
  refineMoveRule(rule, rule.operands[0], getPlaces());
}

LogicalResult CombineOp::verify() { return verifyChoices(*this, getPlaces()); }

void CombineOp::differentiate(Derivative &d) { giveTranspose<DispatchOp>(d); }

//===----------------------------------------------------------------------===//
// GroupedEinsumOp
//===----------------------------------------------------------------------===//

IndexSpec GroupedEinsumOp::getIndices() {
  IndexSpec spec = IndexSpec::parse(getSpec());
  std::string rows = "q_" + defaultIndices(rankOf(getLhs()) - 4) + "j";
  for (auto *tensors : {&spec.operands, &spec.results})
    for (std::string &indices : *tensors)
      indices.insert(0, indices.size() == 1 ? rows : "x");
  spec.operands.emplace_back("q__");
  return spec;
}

void GroupedEinsumOp::refineRule(FactorRule &rule) {
  for (auto *tensors : {&rule.operands, &rule.results})
    for (TensorFactors &tensor : *tensors)
      if (tensor.front() == "q")
        tensor[kBankDim] = "x";
  rule.setKind("x", FactorKind::Parallel);
  rule.linear = {{0}, {1}};
}

LogicalResult GroupedEinsumOp::verify() {
  if (!sumsRows() && getSpec() != "i,oi->o" && getSpec() != "o,oi->i")
    return emitOpError("needs the indices i,oi->o, o,oi->i or o,i->oi");
  Shape counts = shapeOf(getCounts());
  int64_t experts = shapeOf(sumsRows() ? Value(getResult()) : getRhs())[0];
  if (counts[kBankDim] * counts.back() != experts)
    return emitOpError() << "needs a count for each of its " << experts
                         << " experts";
  return success();
}

void GroupedEinsumOp::differentiate(Derivative &d) {
  if (getSpec() != "i,oi->o")
    return;
  auto product = [&](unsigned operand, StringRef spec, Type element) {
    Indexed x = d.operand(operand);
    return Indexed{
        d.create<GroupedEinsumOp>(d.tensor(shapeOf(x.value), element), spec,
                                  d.cotangent().value, getOperand(1 - operand),
                                  getCounts(), getLoad()),
        x.indices};
  };
  d.give(0, [&] { return product(0, "o,oi->i", elementOf(getLhs())); });
  d.give(1, [&] { return product(1, "o,i->oi", {}); });
}

} // namespace kerf::graph
