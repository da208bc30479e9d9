#include "passes/Passes.h"
#include "passes/planner/ModuleProgram.h"
#include "passes/planner/search/Search.h"
#include "runtime/format/Error.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_PLANMODEL
#include "passes/Passes.h.inc"

namespace {

struct PlanModel : impl::PlanModelBase<PlanModel> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  LogicalResult run(ModuleOp module) {
    FailureOr<ModuleProgram> read = readProgram(module);
    if (failed(read))
      return failure();
    try {
      planner::Plan plan =
          planner::search(read->program, planner::readCluster(cluster),
                          planner::parsePins(layout))
              .ranked.front();
      if (!plan.fits)
        return module.emitError() << "no layout fits; the smallest needs "
                                  << plan.peakBytes() << " bytes on a device";
      applyPlan(module, *read, plan);
      return success();
    } catch (const InputError &error) {
      return module.emitError(error.what());
    }
  }
};

} // namespace
} // namespace kerf
