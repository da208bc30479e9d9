#include "passes/Passes.h"

namespace kerf {

#define GEN_PASS_DEF_BUCKETPARAMETERS
#include "passes/Passes.h.inc"

namespace {

struct BucketParameters : impl::BucketParametersBase<BucketParameters> {
  void runOnOperation() override {
    getOperation().emitError("this pass is not written yet");
    signalPassFailure();
  }
};

} // namespace
} // namespace kerf
