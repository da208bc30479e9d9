#include "passes/Passes.h"

namespace kerf {

#define GEN_PASS_DEF_PROVECOLLECTIVES
#include "passes/Passes.h.inc"

namespace {

struct ProveCollectives : impl::ProveCollectivesBase<ProveCollectives> {
  void runOnOperation() override {
    getOperation().emitError("this pass is not written yet");
    signalPassFailure();
  }
};

} // namespace
} // namespace kerf
