#include "passes/planner/ReadDecision.h"
#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;
using planner::Decision;
using Kind = planner::Op::Kind;

void readFactors(const planner::Op &op, Decision &decision) {
  for (const Factor &factor : op.rule.factors) {
    auto known = llvm::find_if(
        decision.factors, [&](Factor &f) { return f.name == factor.name; });
    if (known == decision.factors.end())
      decision.factors.push_back(factor);
    else if (factor.kind == FactorKind::Whole)
      known->kind = factor.kind;
  }
}

void readTags(ValueRange values, ArrayRef<TensorFactors> factors,
              const planner::Op &op, const DimensionTags &tags,
              Decision &decision) {
  for (auto [value, dims] : llvm::zip(values, factors))
    for (int64_t dim = 0; dim < std::ssize(dims); ++dim) {
      if (dims[dim].empty())
        continue;
      char name = dims[dim].front();
      if (!decision.tagged[planner::Batch] &&
          tags.leads(DimensionTags::Batch, value, dim) &&
          op.rule.find(name)->kind != FactorKind::Whole)
        decision.tagged[planner::Batch] = name;
      if (tags.holds(DimensionTags::Sequence, value, dim))
        decision.sequence += name;
    }
}

/// A factor that an earlier op of the decision summed over, and that its result
/// still has.
void readStatistics(Operation *source, const planner::Op &op,
                    const planner::Program &program, Decision &decision) {
  if (!isa<ElementwiseOp>(source) ||
      llvm::all_of(source->getUsers(), [&](Operation *user) {
        return user->getAttr(kIdAttr) == source->getAttr(kIdAttr);
      }))
    return;
  for (const std::string &name : op.rule.results.front())
    if (llvm::any_of(decision.ops, [&](int earlier) {
          const Factor *factor = program.ops[earlier].rule.find(name.front());
          return factor && factor->kind == FactorKind::Reduction;
        }))
      decision.reserved += name;
}

void readWeight(Operation *source, const planner::Op &op, int index,
                const DimensionTags &tags, Decision &decision) {
  // A table that the batch does not index, such as one of positions, is no GEMM
  // in disguise.
  if (op.kind != Kind::Gemm &&
      (!isa<EmbeddingOp>(source) || !decision.tagged[planner::Batch]))
    return;
  auto weight = llvm::find_if(source->getOperands(), isWeight);
  if (weight == source->operand_end())
    return;
  decision.weightOp = index;
  decision.weightOperand = static_cast<int>(weight - source->operand_begin());
  for (auto [dim, name] :
       llvm::enumerate(op.rule.operands[decision.weightOperand])) {
    (llvm::is_contained(op.rule.results[0], name) ? decision.columns
                                                  : decision.rows) += name;
    if (tags.isWholeSomewhere(*weight, static_cast<int64_t>(dim)))
      decision.wholeElsewhere += name;
  }
}

} // namespace

void addToDecision(Operation *source, const planner::Op &op,
                   const DimensionTags &tags, planner::Program &program) {
  Decision &decision = program.decisions[op.decision];
  readFactors(op, decision);
  if (op.backward)
    return;
  readTags(source->getResults(), op.rule.results, op, tags, decision);
  readTags(source->getOperands(), op.rule.operands, op, tags, decision);
  readStatistics(source, op, program, decision);
  readWeight(source, op, static_cast<int>(program.ops.size()), tags, decision);

  if (isa<EmbeddingOp>(source))
    decision.reserved += op.rule.operands[0][1];
  // Only `cp` deals out queries so that their causal work is even.
  if (op.kind == Kind::Attention)
    decision.barred += op.rule.operands[0][1];
  decision.isWeight |= isWeight(source->getResult(0));
  decision.isJunction =
      isa<ShareOp>(source) && !isa<BlockArgument>(source->getOperand(0)) &&
      llvm::none_of(source->getUsers(),
                    [](Operation *user) { return isa<func::ReturnOp>(user); });
}

} // namespace kerf
