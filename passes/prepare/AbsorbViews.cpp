#include "passes/Passes.h"

namespace kerf {

#define GEN_PASS_DEF_ABSORBVIEWS
#include "passes/Passes.h.inc"

namespace {

struct AbsorbViews : impl::AbsorbViewsBase<AbsorbViews> {
  void runOnOperation() override {}
};

} // namespace
} // namespace kerf
