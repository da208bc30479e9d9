#include "compiler/report/Timeline.h"

#include "compiler/report/BlockGraph.h"
#include "runtime/format/TraceFile.h"

#include <algorithm>

namespace kerf::report {

std::vector<std::vector<Span>> timelineOf(const Replay &replay) {
  std::vector<std::vector<Span>> stages(replay.stages.size());
  for (const PlayedSpan &span : replay.recording.spans)
    stages[span.stage].push_back(
        {span.work ? Span::Kind::Pass : Span::Kind::Messages,
         span.work.value_or(Work()), span.begin, span.end});
  for (size_t i = 0; i < stages.size(); ++i) {
    const StageSplit &split = replay.stages[i];
    double now = stages[i].back().end;
    if (split.gradientSeconds > 0)
      stages[i].push_back(
          {Span::Kind::Gradients, {}, now, now + split.gradientSeconds});
    // A stage that is early waits for the others before it updates.
    now = std::max(stages[i].back().end,
                   replay.plan.stepSeconds - split.updateSeconds);
    if (split.updateSeconds > 0)
      stages[i].push_back(
          {Span::Kind::Update, {}, now, now + split.updateSeconds});
  }
  return stages;
}

/// Calls `visit(item, begin, end)` for items that fill a span in proportion to
/// their times.
template <typename Items, typename Seconds, typename Visit>
static void spread(const Items &items, Seconds secondsOf, double begin,
                   double end, Visit visit) {
  double total = 0, done = 0;
  for (const auto &item : items)
    total += secondsOf(item);
  auto now = [&] {
    return total > 0 ? std::min(end, begin + (end - begin) * done / total)
                     : begin;
  };
  for (const auto &item : items) {
    double from = now();
    done += secondsOf(item);
    visit(item, from, now());
  }
}

template <typename Visit>
static void forEachBlock(const Replay &replay, const Work &work, double begin,
                         double end, Visit visit) {
  spread(
      replay.blocksOf(work.part, work.phase),
      [&](size_t block) {
        return replay.linkOf(block).cost.prices[work.phase].seconds();
      },
      begin, end, visit);
}

std::vector<Activations> activationsOf(const Replay &replay, int64_t stage,
                                       size_t samples) {
  std::vector<Activations> curve(samples);
  int64_t mostBytes = replay.plan.stages[stage].memory.activationBytes,
          savedBytes = 0;
  double now = 0;
  auto sampleOf = [&](double time) {
    return std::min(static_cast<size_t>(time / replay.plan.stepSeconds *
                                        static_cast<double>(samples)),
                    samples - 1);
  };
  auto holdUntil = [&](double end, int64_t temporaryBytes) {
    // A part's first block saves its argument in the buffer that received it.
    Activations held{std::min(savedBytes, mostBytes), 0};
    held.temporaryBytes = std::min(temporaryBytes, mostBytes - held.savedBytes);
    for (size_t i = sampleOf(now); i <= sampleOf(end); ++i)
      if (held.savedBytes + held.temporaryBytes >
          curve[i].savedBytes + curve[i].temporaryBytes)
        curve[i] = held;
    now = end;
  };
  for (const PlayedSpan &span : replay.recording.spans) {
    if (span.stage != stage || !span.work)
      continue;
    Phase phase = span.work->phase;
    holdUntil(span.begin, 0);
    forEachBlock(replay, *span.work, span.begin, span.end,
                 [&](size_t block, double, double end) {
                   const planner::BlockCost &cost = replay.linkOf(block).cost;
                   savedBytes +=
                       std::array{cost.savedBytes + cost.savedLongerBytes,
                                  cost.passedBytes,
                                  int64_t{0}}[static_cast<size_t>(phase)];
                   holdUntil(end, cost.temporaryBytes);
                   savedBytes -= std::array{
                       int64_t{0}, cost.savedBytes,
                       cost.passedBytes +
                           cost.savedLongerBytes}[static_cast<size_t>(phase)];
                 });
  }
  return curve;
}

namespace {

/// Names spans as the executable's routines are named, so that a run's trace
/// reads alike.
class Tracer {
public:
  explicit Tracer(const Replay &replay) : replay(replay) {
    // Finer spans are left out where they would make the file slow to open.
    constexpr int64_t kMostEvents = 200'000;
    int64_t blocks = 0, ops = 0;
    for (size_t block = 0; block < replay.places.size(); ++block) {
      blocks += static_cast<int64_t>(replay.pipeline.lastPhase()) + 1;
      ops += std::ssize(opsOf(block));
    }
    showsBlocks = blocks * replay.plan.microBatches <= kMostEvents;
    showsOps = ops * replay.plan.microBatches <= kMostEvents;
  }

  std::vector<format::TraceEvent> eventsOf(const std::vector<Span> &spans) {
    events = {{"routine", "step", 0, replay.plan.stepSeconds}};
    for (const Span &span : spans)
      if (span.kind == Span::Kind::Pass)
        addPass(span);
      else if (span.kind == Span::Kind::Update)
        events.push_back({"routine", "update", span.begin, span.end});
      else
        events.push_back({"wait",
                          span.kind == Span::Kind::Messages
                              ? "wait for messages"
                              : "wait for gradients and weights",
                          span.begin, span.end});
    return std::move(events);
  }

private:
  struct TimedOp {
    Phase phase;
    std::string category, name;
    double seconds;
  };

  const std::vector<TimedOp> &opsOf(size_t block) {
    auto [known, isNew] = knownOps.try_emplace(
        {replay.program.blocks[block].routine, replay.places[block].recompute});
    std::vector<TimedOp> &ops = known->second;
    if (!isNew)
      return ops;
    for (const planner::Trace::Step &step : replay.traceOf(block).steps) {
      TimedOp op{step.phase, "op", nameOf(step, replay.program),
                 step.price.seconds()};
      if (step.move && step.move->communicates)
        op = {op.phase, "wait",
              "wait for " + op.name + " over " +
                  keyOf(step.move->axes, replay.plan.layout),
              op.seconds};
      if (!ops.empty() && ops.back().phase == op.phase &&
          ops.back().name == op.name)
        ops.back().seconds += op.seconds;
      else if (op.seconds > 0)
        ops.push_back(std::move(op));
    }
    return ops;
  }

  void addPass(const Span &span) {
    const Work &work = span.work;
    std::string phase(kerf::nameOf(work.phase));
    events.push_back({"routine", phase + std::to_string(work.part), span.begin,
                      span.end, work.micro});
    if (!showsBlocks)
      return;
    forEachBlock(
        replay, work, span.begin, span.end,
        [&](size_t block, double begin, double end) {
          const std::string &name =
              replay.program.routines[replay.program.blocks[block].routine]
                  .name;
          if (end > begin)
            events.push_back(
                {"routine",
                 work.phase == Phase::Forward ? name : name + "_" + phase,
                 begin, end, work.micro});
          if (showsOps)
            addOps(block, work, begin, end);
        });
  }

  void addOps(size_t block, const Work &work, double begin, double end) {
    spread(
        opsOf(block),
        [&](const TimedOp &op) {
          return op.phase == work.phase ? op.seconds : 0;
        },
        begin, end,
        [&](const TimedOp &op, double from, double to) {
          if (to > from)
            events.push_back({op.category, op.name, from, to, work.micro});
        });
  }

  const Replay &replay;
  bool showsBlocks = false, showsOps = false;
  std::map<std::pair<int, planner::Recompute>, std::vector<TimedOp>> knownOps;
  std::vector<format::TraceEvent> events;
};

} // namespace

std::string toTraceFile(const Replay &replay) {
  Tracer tracer(replay);
  std::vector<std::string> tracks;
  for (const std::vector<Span> &spans : timelineOf(replay))
    tracks.push_back(toTrack(format::TraceSource::Predicted, std::ssize(tracks),
                             tracer.eventsOf(spans)));
  return format::joinTracks(tracks);
}

} // namespace kerf::report
