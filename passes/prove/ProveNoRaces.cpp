#include "passes/Passes.h"

namespace kerf {

#define GEN_PASS_DEF_PROVENORACES
#include "passes/Passes.h.inc"

namespace {

struct ProveNoRaces : impl::ProveNoRacesBase<ProveNoRaces> {
  void runOnOperation() override {
    getOperation().emitError("this pass is not written yet");
    signalPassFailure();
  }
};

} // namespace
} // namespace kerf
