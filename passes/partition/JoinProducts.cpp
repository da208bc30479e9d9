#include "passes/Passes.h"

namespace kerf {

#define GEN_PASS_DEF_JOINPRODUCTS
#include "passes/Passes.h.inc"

namespace {

struct JoinProducts : impl::JoinProductsBase<JoinProducts> {
  void runOnOperation() override {}
};

} // namespace
} // namespace kerf
