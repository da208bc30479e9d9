#include "passes/pipeline/StageSchedule.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace kerf {
namespace {

using Event = Timetable::Event;
using Entry = Timetable::Entry;
using Step = Timetable::Step;

/// A micro-batch takes at most one step for each event of a part.
constexpr int64_t kEvents = static_cast<int64_t>(Event::Weights) + 1;

/// `period` steps that come `count` times, `stride` micro-batches later each
/// time.
struct Loop {
  size_t period = 1, count = 1;
  int64_t stride = 1;

  size_t steps() const { return period * count; }
};

/// The loop of this stride that `steps` starts with, if only a single step.
Loop findLoop(ArrayRef<Step> steps, int64_t stride, const Pipeline &pipeline) {
  auto follows = [&](const Step &earlier, const Step &later) {
    auto repeats = [&](Entry a, const Entry &b) {
      a.micro += stride;
      bool completesGradients =
          b.micro + 1 == pipeline.microBatches &&
          (b.event == Event::Backward || b.event == Event::Weights);
      return a == b && !completesGradients;
    };
    return earlier.isBesideNext == later.isBesideNext &&
           std::ranges::equal(earlier.entries, later.entries, repeats);
  };
  ArrayRef<Step> near =
      steps.take_front(kEvents * pipeline.chunks * stride + 1);
  const Step *again = llvm::find_if(
      near, [&](const Step &step) { return follows(steps.front(), step); });
  if (again == near.end())
    return {};
  size_t period = again - near.begin(), end = period;
  while (end < steps.size() && follows(steps[end - period], steps[end]))
    ++end;
  // An exchange stays with the work that it runs beside.
  if (steps[period - 1].isBesideNext)
    return {};
  return end / period > 1 ? Loop{period, end / period, stride} : Loop();
}

void createStep(OpBuilder &builder, const Step &step, const Pipeline &pipeline,
                ArrayRef<PartActions> parts) {
  Location location = builder.getUnknownLoc();
  const Entry &first = step.entries.front();
  const auto &functions = parts[first.part].functions;
  if (auto work = functions.find(first.event); work != functions.end()) {
    builder.create<dist::RunOp>(location, func::FuncOp(work->second).getName(),
                                first.micro);
    return;
  }
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(
      &builder.create<dist::ExchangeOp>(location, step.isBesideNext)
           .getRegion());
  for (auto [event, part, micro] : step.entries) {
    int64_t peer = pipeline.stageOf(event == Event::SendForward ||
                                            event == Event::ReceiveBackward
                                        ? part + 1
                                        : part - 1);
    for (dist::VariableOp variable : parts[part].messages.at(event))
      if (event == Event::SendForward || event == Event::SendBackward)
        builder.create<dist::SendOp>(location, variable.getSymName(), peer,
                                     micro);
      else
        builder.create<dist::ReceiveOp>(location, variable.getSymName(), peer,
                                        micro);
  }
}

} // namespace

void createStage(OpBuilder &builder, const Timetable &timetable, int64_t stage,
                 ArrayRef<PartActions> parts, func::FuncOp begin,
                 func::FuncOp end) {
  std::vector<Step> steps = timetable.stepsOf(stage);
  for (Step &step : steps)
    std::erase_if(step.entries, [&](const Entry &entry) {
      return !parts[entry.part].functions.contains(entry.event) &&
             !parts[entry.part].messages.contains(entry.event);
    });
  for (size_t i = 1; i < steps.size(); ++i)
    steps[i - 1].isBesideNext &= !steps[i].entries.empty();
  std::erase_if(steps, [](const Step &step) { return step.entries.empty(); });

  Location location = builder.getUnknownLoc();
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(
      &builder.create<dist::StageOp>(location, stage).getRegion());
  builder.create<dist::RunOp>(location, begin.getName(), 0);
  const Pipeline &pipeline = timetable.pipeline();
  for (ArrayRef<Step> rest = steps; !rest.empty();) {
    // Interleaved work repeats only with the next group of micro-batches.
    Loop loop = std::ranges::max(
        findLoop(rest, 1, pipeline),
        findLoop(rest, pipeline.chunks > 1 ? pipeline.stages : 1, pipeline), {},
        &Loop::steps);
    if (loop.count == 1 && rest.front().isBesideNext)
      loop.period = 2;
    if (loop.count > 1)
      builder.createBlock(
          &builder.create<dist::RepeatOp>(location, loop.count, loop.stride)
               .getRegion());
    for (const Step &step : rest.take_front(loop.period))
      createStep(builder, step, pipeline, parts);
    builder.setInsertionPointToEnd(body);
    rest = rest.drop_front(loop.steps());
  }
  builder.create<dist::RunOp>(location, end.getName(), 0);
}

} // namespace kerf
