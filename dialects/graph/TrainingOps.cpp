#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf::graph {

/// Every operand and result has the indices of `tensor`.
static IndexSpec sameIndices(Operation *op, Value tensor) {
  std::string all = defaultIndices(typeOf(tensor).getRank());
  return {std::vector(op->getNumOperands(), all),
          std::vector(op->getNumResults(), all)};
}

IndexSpec ShareOp::getIndices() { return sameIndices(*this, getInput()); }

void ShareOp::refineRule(FactorRule &rule) { rule.linear = {{0}}; }

IndexSpec MergeOp::getIndices() { return sameIndices(*this, getResult()); }

void MergeOp::refineRule(FactorRule &rule) {
  auto all = llvm::seq<int>(static_cast<int>(getNumOperands()));
  rule.linear = {{all.begin(), all.end()}};
}

IndexSpec AccumulateOp::getIndices() {
  return sameIndices(*this, getGradient());
}

void AccumulateOp::refineRule(FactorRule &rule) { rule.linear = {{0}}; }

func::CallOp PullOp::getCall() {
  return getPullback().getDefiningOp<func::CallOp>();
}

LogicalResult PullOp::verify() {
  if (!getCall())
    return emitOpError("needs a pullback that a call returned");
  return success();
}

} // namespace kerf::graph
