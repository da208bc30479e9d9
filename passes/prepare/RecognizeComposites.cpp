#include "passes/Passes.h"

namespace kerf {

#define GEN_PASS_DEF_RECOGNIZECOMPOSITES
#include "passes/Passes.h.inc"

namespace {

struct RecognizeComposites : impl::RecognizeCompositesBase<RecognizeComposites> {
  void runOnOperation() override {}
};

} // namespace
} // namespace kerf
