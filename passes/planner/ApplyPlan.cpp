// Writes a plan into the module that it was made for.

#include "dialects/dist/DistDialect.h"
#include "dialects/graph/GraphDialect.h"
#include "passes/planner/ModuleProgram.h"
#include "passes/planner/cost/Simulation.h"

using namespace mlir;

namespace kerf {

using namespace graph;

void applyPlan(ModuleOp module, const ModuleProgram &read,
               const planner::Plan &plan) {
  const planner::Program &program = read.program;
  Builder builder(module.getContext());
  Mesh mesh = plan.layout.mesh();
  mesh.axes.push_back({kMicroAxis, 1, plan.microBatches});
  module->setAttr(dist::kMeshAttr, builder.getAttr<dist::AxesAttr>(mesh.axes));
  module->setAttr(dist::kScheduleAttr, builder.getStringAttr(StringRef(
                                           nameOf(plan.layout.schedule))));

  Axes batchAxes = dist::batchAxesOf(mesh);
  auto annotate = [&](Operation *op, const Strategy &strategy) {
    if (strategy != Strategy())
      op->setAttr(dist::kStrategyAttr,
                  builder.getAttr<dist::StrategyAttr>(strategy));
  };
  for (auto [source, op] : llvm::zip(read.ops, program.ops))
    annotate(source, planner::strategyOf(program, op, plan.choices[op.decision],
                                         batchAxes));
  for (auto [source, parameter] :
       llvm::zip(getMain(module).getOps<ParameterOp>(), program.parameters)) {
    Strategy strategy = planner::choiceOf(program, parameter, plan.choices);
    if (parameter.isTrained)
      strategy.partial = unite(batchAxes, strategy.partial);
    annotate(source, strategy);
  }
  for (auto [call, stage] : llvm::zip(
           read.blocks, planner::stagesOfBlocks(program, plan.layout.stages)))
    call->setAttr(dist::kStageAttr, builder.getI64IntegerAttr(stage));
}

} // namespace kerf
