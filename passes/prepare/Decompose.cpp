#include "dialects/graph/Formula.h"
#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_DECOMPOSE
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

void decompose(CompositeOp op) {
  OpBuilder builder(op);
  IdListener listener(op);
  builder.setListener(&listener);
  // A report names the pieces after the op that they came from.
  Location location = op->getLoc();
  op->setLoc(NameLoc::get(
      builder.getStringAttr("composite " + op->getName().stripDialect()),
      location));
  Formula f(builder, cast<FactorOp>(op.getOperation()));
  SmallVector<Indexed> pieces = op.decompose(f);
  op->setLoc(location);
  if (pieces.empty())
    return;
  for (auto [result, piece] : llvm::zip(op->getResults(), pieces)) {
    Value value = piece.value;
    if (value.getType() != result.getType())
      value = f.convert(piece, elementOf(result)).value;
    result.replaceAllUsesWith(value);
  }
  op.erase();
}

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override { getOperation().walk(decompose); }
};

} // namespace
} // namespace kerf
