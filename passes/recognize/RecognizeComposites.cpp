#include "passes/Passes.h"
#include "passes/recognize/Patterns.h"

#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_RECOGNIZECOMPOSITES
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

struct RecognizeComposites
    : impl::RecognizeCompositesBase<RecognizeComposites> {
  void runOnOperation() override {
    // Attention needs its softmax found, and that softmax's old ops gone.
    for (auto add : {addRowPatterns, addRopePattern, addAttentionPattern}) {
      RewritePatternSet patterns(&getContext());
      add(patterns);
      walkAndApplyPatterns(getOperation(), std::move(patterns));
      for (auto function : getOperation().getOps<func::FuncOp>())
        eraseUnusedOps(function.front());
    }
  }
};

} // namespace
} // namespace kerf
