#include "passes/Passes.h"

namespace kerf {

#define GEN_PASS_DEF_FOLDREPEATS
#include "passes/Passes.h.inc"

namespace {

struct FoldRepeats : impl::FoldRepeatsBase<FoldRepeats> {
  void runOnOperation() override {}
};

} // namespace
} // namespace kerf
