#include "passes/Passes.h"
#include "passes/recognize/ParameterViews.h"
#include "passes/recognize/Terms.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_ABSORBVIEWS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// Whether its tensors may have their dimensions in any order.
bool takesAnyOrder(Operation *op) {
  return isa_and_nonnull<ElementwiseOp, EinsumOp, ReduceOp>(op);
}

void setIndices(Operation *op, const IndexSpec &spec) {
  op->setAttr("spec", StringAttr::get(op->getContext(), spec.str()));
}

/// A transpose goes into the indices of its users if they all can take it, and
/// otherwise into those of the op that makes its operand.
LogicalResult absorbTranspose(CopyOp copy, PatternRewriter &rewriter) {
  Value input = copy.getInputs()[0];
  if (typeOf(input).getRank() != copy.getType().getRank() ||
      elementOf(input) != elementOf(copy))
    return failure();
  IndexSpec turn = copy.getIndices();
  if (turn.operands == turn.results) {
    rewriter.replaceOp(copy, input);
    return success();
  }

  if (llvm::all_of(copy->getUsers(), takesAnyOrder)) {
    for (OpOperand &use : copy->getUses()) {
      IndexSpec spec = cast<FactorOp>(use.getOwner()).getIndices();
      std::string &indices = spec.operands[use.getOperandNumber()];
      indices = renamedOperands({copy, indices})[0].indices;
      setIndices(use.getOwner(), spec);
    }
    rewriter.replaceOp(copy, input);
    return success();
  }

  Operation *producer = input.getDefiningOp();
  if (!takesAnyOrder(producer) || !input.hasOneUse())
    return failure();
  IndexSpec spec = cast<FactorOp>(producer).getIndices();
  std::string before = spec.results[0];
  for (auto [index, name] : llvm::zip(spec.results[0], turn.results[0]))
    index = before[turn.operands[0].find(name)];
  rewriter.modifyOpInPlace(producer, [&] {
    setIndices(producer, spec);
    input.setType(copy.getType());
  });
  rewriter.replaceOp(copy, input);
  return success();
}

LogicalResult joinReshapes(ReshapeOp reshape, PatternRewriter &rewriter) {
  if (reshape.getInput().getType() == reshape.getType()) {
    rewriter.replaceOp(reshape, reshape.getInput());
    return success();
  }
  auto inner = reshape.getInput().getDefiningOp<ReshapeOp>();
  if (!inner)
    return failure();
  rewriter.replaceOpWithNewOp<ReshapeOp>(reshape, reshape.getType(),
                                         inner.getInput());
  return success();
}

struct AbsorbViews : impl::AbsorbViewsBase<AbsorbViews> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(absorbTranspose);
    patterns.add(joinReshapes, /*benefit=*/2);
    addParameterViewPatterns(patterns);
    // Folding would take `x · 1` out of one layer and leave `x · 2` in the
    // next.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns),
                                GreedyRewriteConfig()
                                    .setUseTopDownTraversal()
                                    .enableFolding(false)
                                    .enableConstantCSE(false));
  }
};

} // namespace
} // namespace kerf
