#include "passes/schedule/Timetable.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace kerf {
namespace {

using Event = Timetable::Event;

constexpr std::array kPhases{Phase::Forward, Phase::Backward, Phase::Weights};

/// The work whose results `work` starts from.
std::optional<Work> sourceOf(const Pipeline &pipeline, const Work &work) {
  auto [phase, part, micro] = work;
  if (phase == Phase::Weights)
    return Work{Phase::Backward, part, micro};
  if (phase == Phase::Backward)
    return part + 1 == pipeline.parts() ? Work{Phase::Forward, part, micro}
                                        : Work{phase, part + 1, micro};
  if (part == 0)
    return std::nullopt;
  return Work{phase, part - 1, micro};
}

/// The other part whose message `work` starts from.
std::optional<int64_t> senderOf(const Pipeline &pipeline, const Work &work) {
  std::optional<Work> source = sourceOf(pipeline, work);
  if (!source || source->part == work.part)
    return std::nullopt;
  return source->part;
}

std::string describe(const Work &work) {
  return std::string(nameOf(work.phase)) + " " + std::to_string(work.micro) +
         " of part " + std::to_string(work.part);
}

[[noreturn]] void refuse(int64_t stage, const std::string &fault) {
  throw std::invalid_argument("stage " + std::to_string(stage) + " " + fault);
}

void checkOrder(const Pipeline &pipeline, int64_t stage,
                const std::vector<Work> &order) {
  std::vector<std::array<int64_t, kPhases.size()>> counts(pipeline.chunks);
  for (const Work &work : order) {
    if (work.part < 0 || work.part >= pipeline.parts() || work.micro < 0 ||
        work.micro >= pipeline.microBatches ||
        work.phase > pipeline.lastPhase() ||
        pipeline.stageOf(work.part) != stage)
      refuse(stage, "runs " + describe(work) + ", which is not its work");
    int64_t &count =
        counts[work.part / pipeline.stages][static_cast<size_t>(work.phase)];
    if (work.micro < count)
      refuse(stage, "runs " + describe(work) + " twice");
    if (work.micro > count)
      refuse(stage, "runs " + describe(work) + " before " +
                        describe({work.phase, work.part, count}));
    ++count;
  }
  for (int64_t part = stage; part < pipeline.parts(); part += pipeline.stages)
    for (Phase phase : kPhases)
      if (int64_t count =
              counts[part / pipeline.stages][static_cast<size_t>(phase)];
          phase <= pipeline.lastPhase() && count < pipeline.microBatches)
        refuse(stage, "never runs " + describe({phase, part, count}));
}

/// `rest` is the work that each stage has left, of which none can start.
std::string describeCycle(const Pipeline &pipeline,
                          const std::vector<std::span<const Work>> &rest) {
  auto awaitedBy = [&](int64_t stage) {
    return sourceOf(pipeline, rest[stage].front()).value_or(Work());
  };
  int64_t start =
      std::ranges::find_if_not(rest, &std::span<const Work>::empty) -
      rest.begin();
  // Leave the stages that only wait for the cycle.
  std::vector<bool> isSeen(pipeline.stages);
  for (; !isSeen[start]; start = pipeline.stageOf(awaitedBy(start).part))
    isSeen[start] = true;

  std::string text = "the schedule deadlocks";
  int64_t stage = start;
  do {
    Work awaited = awaitedBy(stage);
    text += (stage == start ? ": stage " : "; stage ") + std::to_string(stage) +
            " waits at " + describe(rest[stage].front()) + " for " +
            describe(awaited);
    stage = pipeline.stageOf(awaited.part);
  } while (stage != start);
  return text;
}

} // namespace

Event eventOf(Phase phase) {
  constexpr std::array kEvents{Event::Forward, Event::Backward, Event::Weights};
  return kEvents[static_cast<size_t>(phase)];
}

Timetable::Timetable(const Pipeline &pipeline, const Schedule &schedule)
    : shape(pipeline) {
  if (std::optional<std::string> fault = pipeline.check())
    throw std::invalid_argument(*fault);
  if (std::ssize(schedule) != pipeline.stages)
    throw std::invalid_argument(
        "the schedule has " + std::to_string(schedule.size()) +
        " stages, not " + std::to_string(pipeline.stages));
  size_t total = 0;
  for (int64_t stage = 0; stage < pipeline.stages; ++stage) {
    checkOrder(pipeline, stage, schedule[stage]);
    total += schedule[stage].size();
  }
  works.reserve(total);
  done.resize(pipeline.parts() * kPhases.size());

  // With several chunks the stages form a ring. If neighbours were in different
  // phases, some backward pass would always be on its way round, and every
  // round would take as long as that. So there the phases take turns.
  int32_t turns = pipeline.chunks > 1 && pipeline.train ? 2 : 1;
  auto canStart = [&](const Work &work, int32_t round) {
    if (turns > 1 && (work.phase == Phase::Forward) != (round % 2 == 0))
      return false;
    std::optional<Work> source = sourceOf(pipeline, work);
    return !source ||
           std::ssize(roundsOf(source->phase, source->part)) > work.micro;
  };
  std::vector<std::span<const Work>> rest(schedule.begin(), schedule.end());
  for (int32_t round = 0, idle = 0; works.size() < total; ++round) {
    for (std::span<const Work> &order : rest)
      if (!order.empty() && canStart(order.front(), round)) {
        works.push_back(order.front());
        order = order.subspan(1);
      }
    roundStarts.push_back(works.size());
    for (const Work &work : workIn(round))
      done[work.part * kPhases.size() + static_cast<size_t>(work.phase)]
          .push_back(round);
    idle = workIn(round).empty() ? idle + 1 : 0;
    if (idle == turns)
      throw std::invalid_argument(describeCycle(pipeline, rest));
  }
}

std::vector<Timetable::Step> Timetable::stepsOf(int64_t stage) const {
  std::vector<Step> steps;
  for (int64_t round = 0; round < rounds(); ++round) {
    Step exchange, own;
    for (const Work &work : workIn(round)) {
      bool isForward = work.phase == Phase::Forward;
      std::optional<int64_t> sender = senderOf(shape, work);
      if (shape.stageOf(work.part) == stage) {
        own = {{eventOf(work.phase), work.part, work.micro}};
        if (sender)
          exchange.push_back(
              {isForward ? Event::ReceiveForward : Event::ReceiveBackward,
               work.part, work.micro});
      } else if (sender && shape.stageOf(*sender) == stage) {
        exchange.insert(exchange.begin(),
                        {isForward ? Event::SendForward : Event::SendBackward,
                         *sender, work.micro});
      }
    }
    for (Step *step : {&exchange, &own})
      if (!step->empty())
        steps.push_back(std::move(*step));
  }
  return steps;
}

int64_t Timetable::inFlight(int64_t part, Event first, Event last) const {
  struct Times {
    const std::vector<int32_t> &rounds;
    bool isExchange;

    int64_t operator[](int64_t micro) const {
      return 2 * int64_t{rounds[micro]} - isExchange;
    }
  };
  auto timesOf = [&](Event event) -> Times {
    if (!shape.train)
      event = std::min(event, Event::SendForward);
    Phase phase = event <= Event::SendForward ? Phase::Forward
                  : event == Event::Weights   ? shape.lastPhase()
                                              : Phase::Backward;
    int64_t doer =
        part + (event == Event::SendForward) - (event == Event::SendBackward);
    if (doer < 0 || doer == shape.parts())
      return {roundsOf(phase, part), false};
    return {roundsOf(phase, doer), event != eventOf(phase)};
  };
  Times starts = timesOf(first), ends = timesOf(last);
  // `most` is the widest window so far, and only a wider one is of interest.
  int64_t most = 1;
  for (int64_t micro = 1; micro < shape.microBatches; ++micro)
    most += ends[micro - most] >= starts[micro];
  return most;
}

std::vector<StageSeconds> play(const Timetable &timetable,
                               std::span<const PartSeconds> parts,
                               std::vector<PlayedSpan> *log) {
  struct Clock {
    /// When the stage reaches this round's exchange, and when it leaves it.
    double arrival = 0, departure = 0;
    double longestMessage = 0, work = 0;
  };
  const Pipeline &pipeline = timetable.pipeline();
  std::vector<StageSeconds> stages(pipeline.stages);
  std::vector<Clock> clocks(pipeline.stages);
  std::vector<Clock *> clockOf;
  clockOf.reserve(pipeline.parts());
  for (int64_t part = 0; part < pipeline.parts(); ++part)
    clockOf.push_back(&clocks[pipeline.stageOf(part)]);

  for (int64_t round = 0; round < timetable.rounds(); ++round) {
    for (const Work &work : timetable.workIn(round)) {
      const PartSeconds &part = parts[work.part];
      Clock *to = clockOf[work.part];
      to->work = std::array{part.forward, part.backward,
                            part.weights}[static_cast<size_t>(work.phase)];
      std::optional<int64_t> sender = senderOf(pipeline, work);
      if (!sender)
        continue;
      double seconds = work.phase == Phase::Forward
                           ? parts[*sender].sendForward
                           : parts[*sender].sendBackward;
      if (seconds == 0)
        continue;
      Clock *from = clockOf[*sender];
      double end = std::max(from->arrival, to->arrival) + seconds;
      for (Clock *clock : {from, to}) {
        clock->departure = std::max(clock->departure, end);
        clock->longestMessage = std::max(clock->longestMessage, seconds);
      }
    }
    if (log) {
      for (int64_t s = 0; s < pipeline.stages; ++s)
        if (const Clock &clock = clocks[s]; clock.longestMessage > 0)
          log->push_back({s, std::nullopt,
                          clock.departure - clock.longestMessage,
                          clock.departure});
      for (const Work &work : timetable.workIn(round)) {
        const Clock &clock = *clockOf[work.part];
        double begin = std::max(clock.arrival, clock.departure);
        log->push_back(
            {pipeline.stageOf(work.part), work, begin, begin + clock.work});
      }
    }
    for (int64_t s = 0; s < pipeline.stages; ++s) {
      Clock &clock = clocks[s];
      stages[s].end = std::max(clock.arrival, clock.departure) + clock.work;
      stages[s].messages += clock.longestMessage;
      clock = {.arrival = stages[s].end};
    }
  }
  return stages;
}

} // namespace kerf
