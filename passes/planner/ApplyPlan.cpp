// Writes a plan into the module that it was made for.

#include "dialects/dist/DistDialect.h"
#include "dialects/graph/GraphDialect.h"
#include "passes/planner/ModuleProgram.h"
#include "passes/planner/ReadProjections.h"
#include "passes/planner/TaggedSums.h"
#include "passes/planner/cost/Buckets.h"
#include "passes/planner/cost/Simulation.h"

#include <numeric>

using namespace mlir;

namespace kerf {

using namespace graph;

void applyPlan(ModuleOp module, const ModuleProgram &read,
               const planner::Plan &plan) {
  const planner::Program &program = read.program;
  Builder builder(module.getContext());
  const planner::Layout &layout = plan.layout;
  Mesh mesh = layout.mesh();
  mesh.axes.push_back({kMicroAxis, 1, plan.microBatches});
  module->setAttr(dist::kMeshAttr, builder.getAttr<dist::AxesAttr>(mesh.axes));
  module->setAttr(dist::kScheduleAttr,
                  builder.getStringAttr(StringRef(nameOf(layout.schedule))));

  if (layout.chunks > 1)
    module->setAttr(dist::kChunksAttr,
                    builder.getI64IntegerAttr(layout.chunks));
  if (layout.overlap > 0)
    module->setAttr(dist::kOverlapAttr,
                    builder.getI64IntegerAttr(layout.overlap));
  if (Axes owners = layout.zeroAxes(); !owners.empty()) {
    module->setAttr(dist::kZeroAttr, builder.getI64IntegerAttr(layout.zero));
    module->setAttr(dist::kZeroAxesAttr,
                    builder.getAttr<dist::AxesAttr>(owners));
  }

  planner::ByTag<Axes> taggedAxes = planner::taggedAxesOf(program, layout);
  auto annotate = [&](Operation *op, const Strategy &strategy) {
    if (strategy != Strategy())
      op->setAttr(dist::kStrategyAttr,
                  builder.getAttr<dist::StrategyAttr>(strategy));
  };
  for (auto [source, op] : llvm::zip(read.ops, program.ops))
    annotate(source, planner::strategyOf(program, op, plan.choices[op.decision],
                                         taggedAxes));

  if (plan.chunkRows > 0)
    read.ops[program.rowLoop.product]->setAttr(
        dist::kChunkRowsAttr, builder.getI64IntegerAttr(plan.chunkRows));

  auto parameters = listParameters(getMain(module));
  for (auto [source, parameter] : llvm::zip(parameters, program.parameters)) {
    Strategy strategy = planner::choiceOf(program, parameter, plan.choices);
    if (parameter.isTrained)
      strategy.partial = unite(dist::lossAxesOf(mesh), strategy.partial);
    if (char banked = planner::bankedFactorOf(program, parameter)) {
      strategy.splits[banked] = layout.expertAxes();
      strategy.partial = without(strategy.partial, layout.expertAxes());
    }
    annotate(source, strategy);
  }
  std::vector<int> all(parameters.size());
  std::iota(all.begin(), all.end(), 0);
  for (auto [number, bucket] :
       llvm::enumerate(planner::formBuckets(program, plan.choices, all)))
    for (int member : bucket.members)
      parameters[member]->setAttr(
          dist::kBucketAttr,
          builder.getI64IntegerAttr(static_cast<int64_t>(number)));
  markJoinedParameters(module, read, plan);

  for (auto [call, place] :
       llvm::zip(read.blocks, planner::placeBlocks(program, layout))) {
    call->setAttr(dist::kStageAttr, builder.getI64IntegerAttr(place.part));
    if (place.recompute != planner::Recompute::None)
      call->setAttr(dist::kRecomputeAttr,
                    builder.getStringAttr(nameOf(place.recompute)));
  }
}

} // namespace kerf
