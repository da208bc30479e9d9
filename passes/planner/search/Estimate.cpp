// One layout, priced as it is given.

#include "passes/planner/cost/Simulation.h"
#include "passes/planner/search/Candidate.h"
#include "passes/planner/search/Layouts.h"

#include "passes/planner/search/ResolvePins.h"
#include "passes/planner/search/Search.h"
#include "passes/planner/search/StageCut.h"

#include <algorithm>

namespace kerf::planner {

Plan estimate(const Program &program, const Cluster &cluster,
              const Pins &given) {
  Pins pins = addImpliedPins(program, given);
  Layout first = layoutOf(pins);
  if (first.schedule == ScheduleKind::Interleaved && first.pp > 1 &&
      !pins.chunks)
    first.chunks = std::clamp<int64_t>(program.layers() / first.pp, 1, 2);
  Pins all = pinAll(first);
  all.depth = pins.depth;
  all = resolvePins(program, cluster.devices, all);
  std::vector<Layout> layouts =
      listLayouts(program, cluster, all, first.devices());
  if (layouts.empty())
    refusePins(program, first.devices());
  Layout &layout = layouts.front();
  if (layout.stages.empty())
    layout.stages = cutEvenly(program.layers(), layout.parts());
  Placements placements(program, pins.overlap);
  Candidate candidate(program, cluster, layout, placements);
  const PricedChain *chain = candidate.chain(layout.thrift);
  if (!chain)
    refuseBatchSplit(candidate.prices);
  return Simulation(*chain, layout)
      .play(SlottedTimetable(pipelineOf(candidate.prices, layout)));
}

Sharding shardingOf(const Program &program, const Plan &plan, size_t index) {
  const Parameter &parameter = program.parameters[index];
  return shardingOf(program, parameter,
                    choiceOf(program, parameter, plan.choices));
}

} // namespace kerf::planner
