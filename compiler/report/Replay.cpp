#include "compiler/report/Replay.h"

#include <algorithm>

namespace kerf::report {

using namespace planner;

static Cutting cutsOf(Catalog &catalog, const Plan &plan) {
  Cutting cuts;
  for (const Strategy &choice : plan.choices)
    cuts.push_back(&catalog.cut(static_cast<int>(cuts.size()), choice));
  return cuts;
}

PlacedModel::PlacedModel(const Program &program, const Cluster &cluster,
                         const Plan &plan)
    : catalog(PriceList(program, cluster, plan.layout)),
      cuts(cutsOf(catalog, plan)), chain(catalog, cuts, plan.layout.overlap),
      priced(catalog.prices, chain) {}

Replay::Replay(const Program &program, const Cluster &cluster, const Plan &plan)
    : program(program), cluster(cluster), plan(plan),
      model(program, cluster, plan),
      pipeline(pipelineOf(model.priced.prices, plan.layout)),
      places(placeBlocks(program, plan.layout)), stages(pipeline.stages) {
  Simulation(model.priced, plan.layout)
      .play(SlottedTimetable(pipeline), &recording);
  for (int64_t part = 0; part < pipeline.parts(); ++part)
    for (Phase phase : kPhases)
      stages[pipeline.stageOf(part)].passes +=
          recording.parts[part].prices[phase] * plan.microBatches;
  for (const PlayedSpan &span : recording.spans)
    if (!span.work)
      stages[span.stage].messageSeconds += span.end - span.begin;

  // What is left over by rounding alone is nothing.
  auto significant = [&](double seconds) {
    return seconds > 1e-9 * plan.stepSeconds ? seconds : 0;
  };
  for (size_t i = 0; i < stages.size(); ++i) {
    StageSplit &stage = stages[i];
    stage.gradientSeconds =
        significant(plan.stages[i].communicationSeconds -
                    stage.passes.communicationSeconds - stage.messageSeconds);
    stage.updateSeconds = significant(plan.stages[i].computeSeconds -
                                      stage.passes.computeSeconds);
  }
}

const Chain::Link &Replay::linkOf(size_t block, Recompute recompute) const {
  return model.chain.links(recompute,
                           pipeline.lastPhase() ==
                               Phase::Weights)[program.blocks[block].kind];
}

Trace Replay::traceOf(size_t block) const {
  return model.chain.traceOf(program.blocks[block].routine,
                             places[block].recompute,
                             pipeline.lastPhase() == Phase::Weights);
}

std::vector<size_t> Replay::blocksOf(int64_t part, Phase phase) const {
  std::vector<size_t> blocks;
  for (size_t block = 0; block < places.size(); ++block)
    if (places[block].part == part)
      blocks.push_back(block);
  if (phase != Phase::Forward)
    std::ranges::reverse(blocks);
  return blocks;
}

std::string keyOf(const Axes &axes, const Layout &layout) {
  // The farthest links set a collective's time.
  if (usesAxis(without(axes, layout.expertAxes()), kDataAxis))
    return kDataAxis;
  if (usesAxis(axes, kDataAxis))
    return "ep";
  return usesAxis(axes, kContextAxis) ? kContextAxis : kTensorAxis;
}

} // namespace kerf::report
