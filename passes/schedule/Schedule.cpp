#include "passes/schedule/Schedule.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace kerf {

std::string_view nameOf(ScheduleKind kind) {
  return kind == ScheduleKind::GPipe ? "gpipe" : "1f1b";
}

std::optional<ScheduleKind> parseScheduleKind(std::string_view name) {
  for (ScheduleKind kind : {ScheduleKind::OneFOneB, ScheduleKind::GPipe})
    if (nameOf(kind) == name)
      return kind;
  return std::nullopt;
}

Schedule makeSchedule(ScheduleKind kind, int64_t stages, int64_t microBatches,
                      bool train) {
  Schedule schedule(stages);
  for (int64_t stage = 0; stage < stages; ++stage) {
    // How many forward passes a stage runs ahead of its backward passes.
    int64_t lead = kind == ScheduleKind::GPipe ? microBatches : stages - stage;
    int64_t backward = 0;
    for (int64_t forward = 0; forward < microBatches; ++forward) {
      schedule[stage].push_back({false, forward});
      if (train && forward + 1 - backward == lead)
        schedule[stage].push_back({true, backward++});
    }
    while (train && backward < microBatches)
      schedule[stage].push_back({true, backward++});
  }
  return schedule;
}

static std::string describeDeadlock(const Schedule &schedule,
                                    const std::vector<size_t> &next) {
  std::string text = "the schedule deadlocks";
  for (size_t stage = 0; stage < schedule.size(); ++stage)
    if (next[stage] < schedule[stage].size()) {
      const Work &work = schedule[stage][next[stage]];
      text += "; stage " + std::to_string(stage) + " waits to run " +
              (work.backward ? "backward " : "forward ") +
              std::to_string(work.micro);
    }
  return text;
}

Timetable::Timetable(const Schedule &schedule)
    : stageCount(std::ssize(schedule)) {
  std::vector<size_t> next(stageCount);
  // Each stage takes micro-batches in order, so counts say what is done.
  std::vector<int64_t> forwards(stageCount), backwards(stageCount);
  auto isReady = [&](int64_t stage, const Work &work) {
    if (!work.backward)
      return work.micro == forwards[stage] &&
             (stage == 0 || work.micro < forwards[stage - 1]);
    return work.micro == backwards[stage] && work.micro < forwards[stage] &&
           (stage == stageCount - 1 || work.micro < backwards[stage + 1]);
  };

  size_t left = 0;
  for (const std::vector<Work> &order : schedule)
    left += order.size();
  for (int64_t round = 0; left > 0; ++round) {
    for (int64_t stage = 0; stage < stageCount; ++stage) {
      const std::vector<Work> &order = schedule[stage];
      bool runs =
          next[stage] < order.size() && isReady(stage, order[next[stage]]);
      table.push_back(runs ? std::optional(order[next[stage]]) : std::nullopt);
    }
    size_t before = left;
    for (int64_t stage = 0; stage < stageCount; ++stage)
      if (const std::optional<Work> &done = work(round, stage)) {
        ++(done->backward ? backwards : forwards)[stage];
        ++next[stage];
        --left;
      }
    if (left == before)
      throw std::invalid_argument(describeDeadlock(schedule, next));
  }
}

std::vector<Timetable::Entry> Timetable::messages(int64_t round,
                                                  int64_t stage) const {
  std::vector<Entry> entries;
  auto add = [&](Event event, int64_t sender, bool backward, int64_t peer) {
    if (peer < 0 || peer >= stageCount)
      return;
    const std::optional<Work> &done = work(round, sender);
    if (done && done->backward == backward)
      entries.push_back({event, done->micro});
  };
  add(Event::SendForward, stage, false, stage + 1);
  add(Event::SendBackward, stage, true, stage - 1);
  add(Event::ReceiveForward, stage - 1, false, stage - 1);
  add(Event::ReceiveBackward, stage + 1, true, stage + 1);
  return entries;
}

int64_t Timetable::inFlight(int64_t stage, Event first, Event last) const {
  auto count = [&](int64_t round, Event event, bool exchanging) -> int64_t {
    if (exchanging == (event == Event::Forward || event == Event::Backward))
      return 0;
    int64_t doer = stage + (event == Event::ReceiveBackward) -
                   (event == Event::ReceiveForward);
    if (doer < 0 || doer >= stageCount)
      return 0;
    const std::optional<Work> &done = work(round, doer);
    return done && done->backward == (event >= Event::ReceiveBackward);
  };
  int64_t live = 0, most = 1;
  for (int64_t round = 0; round < rounds(); ++round)
    for (bool exchanging : {false, true}) {
      live += count(round, first, exchanging);
      most = std::max(most, live);
      live -= count(round, last, exchanging);
    }
  return most;
}

} // namespace kerf
