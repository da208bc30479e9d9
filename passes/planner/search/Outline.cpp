#include "passes/planner/search/Outline.h"

#include <algorithm>

namespace kerf::planner {

/// The micro-batches that a part has taken when it starts its first backward
/// pass. A stage runs `lead` forward passes, and then one for each backward
/// pass, in groups of one micro-batch for each stage.
static int64_t inFlightOf(const Pipeline &pipeline, int64_t part,
                          bool sharesSlots) {
  int64_t stages = pipeline.stages, chunks = pipeline.chunks;
  if (!pipeline.train || stages == 1)
    return pipeline.kind == ScheduleKind::GPipe ? pipeline.microBatches : 1;
  int64_t chunk = part / stages,
          lead = pipeline.interleavedLead(pipeline.stageOf(part));
  // An allocator's peak is at one moment: the first backward pass of any part.
  int64_t taken =
      lead - chunk * stages + (sharesSlots ? 0 : (chunks - 1 - chunk) * stages);
  return std::min(pipeline.microBatches,
                  std::clamp<int64_t>(taken, 0, stages) +
                      std::clamp<int64_t>(taken - chunks * stages, 0, stages));
}

Outline::Outline(const Pipeline &pipeline, const std::vector<int64_t> &cut,
                 bool sharesSlots) {
  auto sumOver = [&](int64_t stage, auto figureOf) {
    int64_t sum = 0;
    for (int64_t part = stage; part < pipeline.parts(); part += pipeline.stages)
      sum += figureOf(part);
    return sum;
  };
  auto layersOf = [&](int64_t stage) {
    return sumOver(stage, [&](int64_t part) { return cut[part]; });
  };
  auto heldBy = [&](int64_t stage, int64_t kept) {
    return sumOver(stage, [&](int64_t part) {
      return inFlightOf(pipeline, part, sharesSlots) *
             std::min(cut[part], kept);
    });
  };
  auto spanOf = [&](const Stage &stage) {
    return stage.layersAhead + pipeline.microBatches * stage.layers;
  };

  int64_t most = std::ranges::max(cut), fullest = 0, mostHeld = 0;
  for (int64_t index = 0, ahead = 0; index < pipeline.stages;
       ahead += cut[index++]) {
    last = {index, layersOf(index), ahead, {}};
    if (index == 0)
      first = last;
    if (spanOf(last) > spanOf(slowest))
      slowest = last;
    if (int64_t held = heldBy(index, most); held > mostHeld) {
      mostHeld = held;
      fullest = index;
    }
  }
  fullestLayers = layersOf(fullest);
  for (int64_t kept = 0; kept <= most; ++kept) {
    keptInFlight.push_back(heldBy(fullest, kept));
    for (Stage *stage : {&first, &slowest, &last})
      stage->replayed.push_back(sumOver(stage->index, [&](int64_t part) {
        return std::max<int64_t>(cut[part] - kept, 0);
      }));
  }
}

} // namespace kerf::planner
