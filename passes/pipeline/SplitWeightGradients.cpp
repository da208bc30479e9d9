#include "passes/Passes.h"

namespace kerf {

#define GEN_PASS_DEF_SPLITWEIGHTGRADIENTS
#include "passes/Passes.h.inc"

namespace {

struct SplitWeightGradients
    : impl::SplitWeightGradientsBase<SplitWeightGradients> {
  void runOnOperation() override {
    getOperation().emitError("this pass is not written yet");
    signalPassFailure();
  }
};

} // namespace
} // namespace kerf
