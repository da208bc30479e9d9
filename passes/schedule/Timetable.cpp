#include "passes/schedule/Timetable.h"

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>
#include <utility>

namespace kerf {
namespace {

using Event = Timetable::Event;

constexpr std::array kPhases{Phase::Forward, Phase::Backward, Phase::Weights};
constexpr int64_t kEvents = static_cast<int64_t>(Event::Weights) + 1;
constexpr int32_t kNotYet = std::numeric_limits<int32_t>::max();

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

/// Whether `work` starts from another part's results.
bool needsMessage(const Pipeline &pipeline, const Work &work) {
  std::optional<Work> source = sourceOf(pipeline, work);
  return source && source->part != work.part;
}

/// Whether work stays a round further behind its sender, which leaves that
/// round to the message. That must not lengthen a micro-batch's round trip.
/// Under zero-bubble, the weights phase leaves room for it in one direction.
bool lags(const Pipeline &pipeline, Phase phase) {
  return pipeline.overlaps &&
         (pipeline.flowsOneWay() ||
          (pipeline.lastPhase() == Phase::Weights && phase == Phase::Forward));
}

Event receiveOf(Phase phase) {
  return phase == Phase::Forward ? Event::ReceiveForward
                                 : Event::ReceiveBackward;
}

Event sendOf(Phase phase) {
  return phase == Phase::Forward ? Event::SendForward : Event::SendBackward;
}

/// The part that sends one of a timetable's messages.
int64_t originOf(const Work &message) {
  return message.part + (message.phase == Phase::Forward ? -1 : 1);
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
  for (int64_t stage = 0; stage < pipeline.stages; ++stage)
    checkOrder(pipeline, stage, schedule[stage]);
  times.resize(kEvents * pipeline.parts() * pipeline.microBatches, kNotYet);
  placeWork(schedule);
  placeMessages();
  if (pipeline.overlaps)
    placeWaits();
}

size_t Timetable::indexOf(Event event, int64_t part, int64_t micro) const {
  return (micro * shape.parts() + part) * kEvents + static_cast<int64_t>(event);
}

void Timetable::placeWork(const Schedule &schedule) {
  // With several chunks the stages form a ring. If neighbours were in different
  // phases, some backward pass would always be on its way round, and every
  // round would take as long as that. So there the phases take turns.
  bool takesTurns = shape.chunks > 1 && shape.train;
  auto canStart = [&](const Work &work, int32_t round) {
    if (takesTurns && (work.phase == Phase::Forward) != (round % 2 == 0))
      return false;
    std::optional<Work> source = sourceOf(shape, work);
    return !source ||
           times[indexOf(eventOf(source->phase), source->part, work.micro)] <
               2 * (round -
                    (source->part != work.part && lags(shape, work.phase)));
  };
  std::vector<std::span<const Work>> rest(schedule.begin(), schedule.end());
  size_t total = 0;
  for (std::span<const Work> order : rest)
    total += order.size();
  tasks.reserve(total);
  for (int32_t round = 0, idle = 0; tasks.size() < total; ++round) {
    for (std::span<const Work> &order : rest) {
      if (order.empty() || !canStart(order.front(), round))
        continue;
      auto [phase, part, micro] = order.front();
      tasks.push_back({order.front()});
      order = order.subspan(1);
      times[indexOf(eventOf(phase), part, micro)] = 2 * round;
      // They stay so for messages that the part does not have.
      if (phase != Phase::Weights)
        for (Event event : {receiveOf(phase), sendOf(phase)})
          times[indexOf(event, part, micro)] = 2 * round;
    }
    roundStarts.push_back(tasks.size());
    idle = workIn(round).empty() ? idle + 1 : 0;
    if (idle == 2)
      throw std::invalid_argument(describeCycle(shape, rest));
  }
}

void Timetable::placeMessages() {
  std::vector<int32_t> lastReceives(shape.stages, -1);
  auto post = [&](const Work &work, int32_t round) {
    messages.push_back(work);
    lastReceives[shape.stageOf(work.part)] = round;
    times[indexOf(receiveOf(work.phase), work.part, work.micro)] =
        times[indexOf(sendOf(work.phase), originOf(work), work.micro)] =
            2 * round - 1;
  };
  auto canLeaveIn = [&](const Work &work, int32_t round) {
    return shape.overlaps && lastReceives[shape.stageOf(work.part)] < round &&
           times[indexOf(eventOf(work.phase), originOf(work), work.micro)] <
               2 * round;
  };
  messages.reserve(tasks.size());
  std::vector<Work> late;
  for (int32_t round = 1; round < rounds(); ++round) {
    for (const Work &work : workIn(round)) {
      if (!needsMessage(shape, work))
        continue;
      if (canLeaveIn(work, round - 1))
        post(work, round - 1);
      else
        late.push_back(work);
    }
    messageStarts.push_back(messages.size());
    for (const Work &work : late)
      post(work, round);
    late.clear();
  }
  messageStarts.push_back(messages.size());
}

void Timetable::placeWaits() {
  /// The exchange that is a stage's latest step, if one is.
  struct Exchange {
    int32_t time = kNotYet;
    std::vector<size_t> sends;
  };
  std::vector<Exchange> latest(shape.stages);
  for (int32_t round = 0; round < rounds(); ++round) {
    auto exchangeOf = [&](int64_t part) -> Exchange & {
      Exchange &exchange = latest[shape.stageOf(part)];
      if (std::exchange(exchange.time, 2 * round - 1) != 2 * round - 1)
        exchange.sends.clear();
      return exchange;
    };
    for (const Work &message : messagesIn(round)) {
      exchangeOf(message.part);
      exchangeOf(originOf(message))
          .sends.push_back(
              indexOf(sendOf(message.phase), originOf(message), message.micro));
    }
    for (size_t i = roundStarts[round]; i < roundStarts[round + 1]; ++i) {
      Task &task = tasks[i];
      Exchange &exchange = latest[shape.stageOf(task.part)];
      int32_t posted = std::exchange(exchange.time, kNotYet);
      task.isBesideExchange =
          posted != kNotYet &&
          (task.phase == Phase::Weights ||
           posted !=
               times[indexOf(receiveOf(task.phase), task.part, task.micro)]);
      if (task.isBesideExchange)
        for (size_t send : exchange.sends)
          times[send] = 2 * round;
    }
  }
}

std::vector<Timetable::Step> Timetable::stepsOf(int64_t stage) const {
  std::vector<Step> steps;
  for (int64_t round = 0; round < rounds(); ++round) {
    std::vector<Entry> exchange;
    for (const Work &message : messagesIn(round))
      if (shape.stageOf(message.part) == stage)
        exchange.push_back(
            {receiveOf(message.phase), message.part, message.micro});
      else if (shape.stageOf(originOf(message)) == stage)
        exchange.insert(exchange.begin(), {sendOf(message.phase),
                                           originOf(message), message.micro});
    if (!exchange.empty())
      steps.push_back({std::move(exchange)});
    for (const Task &task : workIn(round)) {
      if (shape.stageOf(task.part) != stage)
        continue;
      if (task.isBesideExchange)
        steps.back().isBesideNext = true;
      steps.push_back({{{eventOf(task.phase), task.part, task.micro}}});
    }
  }
  return steps;
}

int64_t Timetable::inFlight(int64_t part, Event first, Event last) const {
  auto timeOf = [&](Event event, int64_t micro) {
    if (!shape.train)
      event = std::min(event, Event::SendForward);
    if (event == Event::Weights)
      event = eventOf(shape.lastPhase());
    return times[indexOf(event, part, micro)];
  };
  // `most` is the widest window so far, and only a wider one is of interest.
  int64_t most = 1;
  for (int64_t micro = 1; micro < shape.microBatches; ++micro)
    most += timeOf(last, micro - most) >= timeOf(first, micro);
  return most;
}

namespace {

/// One stage's progress through a timetable.
class Clock {
public:
  Clock(int64_t stage, std::vector<PlayedSpan> *log) : stage(stage), log(log) {}

  /// When the stage posts its exchange of this round.
  double post(int64_t round) {
    if (std::exchange(postedRound, round) != round)
      wait();
    return seconds.end;
  }

  void addMessage(double end, double length) {
    exchangeEnd = std::max(exchangeEnd, end);
    longestMessage = std::max(longestMessage, length);
  }

  void work(const Timetable::Task &task, double length, double slowdown) {
    if (!task.isBesideExchange)
      wait();
    if (log)
      log->push_back({stage, task, seconds.end, seconds.end + length});
    seconds.end += length;
    wait(slowdown);
  }

  /// For the exchange in flight, if there is one. It takes at least the share
  /// `slowdown` of its time.
  void wait(double slowdown = 0) {
    if (longestMessage == 0)
      return;
    double left =
               std::max(exchangeEnd - seconds.end, slowdown * longestMessage),
           exposed = std::min(left, std::exchange(longestMessage, 0));
    seconds.end += left;
    seconds.messages += exposed;
    if (log && exposed > 0)
      log->push_back({stage, std::nullopt, seconds.end - exposed, seconds.end});
  }

  StageSeconds seconds;

private:
  int64_t stage, postedRound = -1;
  double exchangeEnd = 0, longestMessage = 0;
  std::vector<PlayedSpan> *log;
};

} // namespace

std::vector<StageSeconds> play(const Timetable &timetable,
                               std::span<const PartSeconds> parts,
                               double slowdown, std::vector<PlayedSpan> *log) {
  const Pipeline &pipeline = timetable.pipeline();
  std::vector<Clock> clocks;
  clocks.reserve(pipeline.stages);
  for (int64_t stage = 0; stage < pipeline.stages; ++stage)
    clocks.emplace_back(stage, log);
  std::vector<Clock *> clockOf;
  clockOf.reserve(pipeline.parts());
  for (int64_t part = 0; part < pipeline.parts(); ++part)
    clockOf.push_back(&clocks[pipeline.stageOf(part)]);

  for (int64_t round = 0; round < timetable.rounds(); ++round) {
    for (const Work &message : timetable.messagesIn(round)) {
      int64_t sender = originOf(message);
      Clock *from = clockOf[sender], *to = clockOf[message.part];
      double begin = std::max(from->post(round), to->post(round)),
             seconds = message.phase == Phase::Forward
                           ? parts[sender].sendForward
                           : parts[sender].sendBackward;
      if (seconds > 0)
        for (Clock *clock : {from, to})
          clock->addMessage(begin + seconds, seconds);
    }
    for (const Timetable::Task &task : timetable.workIn(round)) {
      const PartSeconds &part = parts[task.part];
      clockOf[task.part]->work(
          task,
          std::array{part.forward, part.backward,
                     part.weights}[static_cast<size_t>(task.phase)],
          slowdown);
    }
  }
  std::vector<StageSeconds> stages;
  stages.reserve(clocks.size());
  for (Clock &clock : clocks) {
    clock.wait();
    stages.push_back(clock.seconds);
  }
  return stages;
}

} // namespace kerf
