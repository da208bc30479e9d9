#include "passes/schedule/Timetable.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

using namespace kerf;
using Event = Timetable::Event;
using enum ScheduleKind;

namespace {

std::vector<Pipeline> smallPipelines() {
  std::vector<Pipeline> pipelines;
  for (ScheduleKind kind : {OneFOneB, GPipe, Interleaved, ZeroBubble})
    for (int64_t stages = 1; stages <= 5; ++stages)
      for (int64_t chunks = 1; chunks <= 4; ++chunks)
        for (int64_t micro = 1; micro <= 16; ++micro)
          for (bool train : {true, false})
            for (bool overlaps : {false, true})
              if (Pipeline p{kind, stages, chunks, micro, train, overlaps};
                  !p.check())
                pipelines.push_back(p);
  return pipelines;
}

std::string describe(const Pipeline &p) {
  return (testing::Message()
          << nameOf(p.kind) << ", " << p.stages << " stages, " << p.chunks
          << " chunks, " << p.microBatches << " micro-batches"
          << (p.train ? "" : ", forward only")
          << (p.overlaps ? ", overlapped" : ""))
      .GetString();
}

bool isReceive(const Timetable::Entry &entry) {
  return entry.event == Event::ReceiveForward ||
         entry.event == Event::ReceiveBackward;
}

/// Runs the stages with blocking messages and no notion of rounds, and says
/// whether all of them finish.
bool finishes(const Timetable &timetable) {
  std::vector<std::vector<Timetable::Step>> left;
  for (int64_t stage = 0; stage < timetable.stages(); ++stage)
    std::ranges::reverse(left.emplace_back(timetable.stepsOf(stage)));

  auto perform = [&](const Timetable::Entry &entry) {
    if (isReceive(entry))
      return false;
    bool isForward = entry.event == Event::SendForward;
    if (!isForward && entry.event != Event::SendBackward)
      return true;
    Timetable::Entry received{isForward ? Event::ReceiveForward
                                        : Event::ReceiveBackward,
                              entry.part + (isForward ? 1 : -1), entry.micro};
    auto &peer = left[timetable.pipeline().stageOf(received.part)];
    return !peer.empty() && std::erase(peer.back().entries, received) == 1;
  };
  for (bool moved = true; moved;) {
    moved = false;
    for (std::vector<Timetable::Step> &steps : left) {
      if (steps.empty())
        continue;
      std::vector<Timetable::Entry> &entries = steps.back().entries;
      moved |= std::erase_if(entries, perform) > 0 || entries.empty();
      if (entries.empty())
        steps.pop_back();
    }
  }
  return std::ranges::all_of(left, &std::vector<Timetable::Step>::empty);
}

/// The time for which the last stage to finish has been idle, with messages
/// that take next to no time. The times are those of a whole stage.
double bubble(const Pipeline &p, double forward, double backward,
              double weights = 0) {
  auto chunks = static_cast<double>(p.chunks);
  std::vector<PartSeconds> parts(
      p.parts(),
      {forward / chunks, backward / chunks, weights / chunks, 1e-12, 1e-12});
  return std::ranges::max(play(Timetable(p), parts), {}, &StageSeconds::end)
             .end -
         static_cast<double>(p.microBatches) * (forward + backward + weights);
}

std::string refusalOf(const Pipeline &pipeline, const Schedule &schedule) {
  try {
    return "accepted in " +
           std::to_string(Timetable(pipeline, schedule).rounds()) + " rounds";
  } catch (const std::invalid_argument &error) {
    return error.what();
  }
}

TEST(Schedule, NamesParse) {
  for (ScheduleKind kind : {OneFOneB, GPipe, Interleaved, ZeroBubble})
    EXPECT_EQ(parseScheduleKind(nameOf(kind)), kind);
  EXPECT_EQ(nameOf(ZeroBubble), "zero-bubble");
  EXPECT_FALSE(parseScheduleKind("2f2b"));
}

TEST(Schedule, FinishesWithBlockingSends) {
  for (const Pipeline &p : smallPipelines())
    EXPECT_TRUE(finishes(Timetable(p))) << describe(p);
}

TEST(Schedule, AMicroBatchMeetsItsEventsInOrder) {
  for (const Pipeline &p : smallPipelines()) {
    Timetable timetable(p);
    std::map<std::pair<int64_t, int64_t>, std::vector<Event>> met;
    for (int64_t stage = 0; stage < p.stages; ++stage)
      for (const Timetable::Step &step : timetable.stepsOf(stage))
        for (auto [event, part, micro] : step.entries)
          met[{part, micro}].push_back(event);
    ASSERT_EQ(std::ssize(met), p.parts() * p.microBatches) << describe(p);
    for (const auto &[where, events] : met) {
      int64_t neighbours = (where.first > 0) + (where.first + 1 < p.parts());
      ASSERT_TRUE(std::ranges::is_sorted(events)) << describe(p);
      ASSERT_EQ(std::ssize(events), (1 + neighbours) * (1 + p.train) +
                                        (p.lastPhase() == Phase::Weights))
          << describe(p);
    }
  }
}

TEST(Schedule, InFlightIsTheMostCopiesThatAreEverLive) {
  for (const Pipeline &p : smallPipelines()) {
    Timetable timetable(p);
    for (int64_t part = 0; part < p.parts(); ++part) {
      // The step in which each micro-batch meets each event. A send lasts
      // through the work that it runs beside.
      std::map<Event, std::vector<size_t>> times;
      std::vector<Timetable::Step> steps = timetable.stepsOf(p.stageOf(part));
      for (size_t time = 0; time < steps.size(); ++time)
        for (const Timetable::Entry &entry : steps[time].entries)
          if (entry.part == part)
            times[entry.event].push_back(
                time + (steps[time].isBesideNext && !isReceive(entry)));
      for (auto first = times.begin(); first != times.end(); ++first)
        for (auto last = first; last != times.end(); ++last) {
          int64_t most = 0;
          for (size_t now : first->second) {
            int64_t live = 0;
            for (int64_t i = 0; i < p.microBatches; ++i)
              live += first->second[i] <= now && now <= last->second[i];
            most = std::max(most, live);
          }
          ASSERT_EQ(timetable.inFlight(part, first->first, last->first), most)
              << describe(p);
        }
    }
  }
}

TEST(Schedule, OnlyGPipeHoldsEveryMicroBatch) {
  auto held = [](const Pipeline &p, int64_t part) {
    return Timetable(p).inFlight(part, Event::Forward, Event::Weights);
  };
  for (int64_t stage = 0; stage < 4; ++stage) {
    EXPECT_EQ(held({GPipe, 4, 1, 32, true}, stage), 32);
    EXPECT_EQ(held({OneFOneB, 4, 1, 32, true}, stage), 4 - stage);
    EXPECT_EQ(held({ZeroBubble, 4, 1, 32, true}, stage), 4);
    EXPECT_LE(held({Interleaved, 4, 2, 32, true}, stage), 8);
    EXPECT_EQ(held({GPipe, 4, 1, 32, false}, stage), 1);
  }
}

TEST(Schedule, MessagesLeaveTheTextbookBubbles) {
  for (const Pipeline &p : smallPipelines()) {
    SCOPED_TRACE(describe(p));
    auto waits = static_cast<double>(p.stages - 1);
    auto chunks = static_cast<double>(p.chunks);
    double backward = p.train ? 2 : 0;
    if (p.lastPhase() == Phase::Weights) {
      EXPECT_LE(bubble(p, 1, 1, 1), waits * 2 + 1e-6);
      if (p.microBatches >= p.stages) {
        EXPECT_NEAR(bubble(p, 1, 1, 1), waits, 1e-6);
        EXPECT_NEAR(bubble(p, 3, 4, 2), waits * (3 + 4 - 2), 1e-6);
      }
    } else if (p.chunks == 1 || p.microBatches % p.stages == 0) {
      EXPECT_NEAR(bubble(p, 1, backward), waits * (1 + backward) / chunks,
                  1e-6);
    } else {
      EXPECT_LE(bubble(p, 1, backward), waits * (1 + backward) + 1e-6);
    }
  }
}

TEST(Schedule, InterleavingOneChunkIsOneFOneB) {
  EXPECT_EQ(makeSchedule({Interleaved, 4, 1, 7, true}),
            makeSchedule({OneFOneB, 4, 1, 7, true}));
}

TEST(Schedule, BothEndsOfAMessageWaitForIt) {
  std::vector<PartSeconds> parts{{1, 2, 0, 10, 0}, {3, 4, 0, 0, 20}};
  std::vector<StageSeconds> stages =
      play(Timetable({OneFOneB, 2, 1, 1, true}), parts);
  EXPECT_EQ(stages[1].end, 1 + 10 + 3 + 4 + 20);
  EXPECT_EQ(stages[0].end, stages[1].end + 2);
  EXPECT_EQ(stages[0].messages, 30);
  EXPECT_EQ(stages[1].messages, 30);
}

TEST(Schedule, NoWorkRunsBesideTheMessageThatItNeeds) {
  for (const Pipeline &p : smallPipelines()) {
    Timetable timetable(p);
    for (int64_t stage = 0; stage < p.stages; ++stage) {
      std::vector<Timetable::Step> steps = timetable.stepsOf(stage);
      for (size_t i = 0; i < steps.size(); ++i) {
        if (!steps[i].isBesideNext)
          continue;
        ASSERT_TRUE(p.overlaps);
        auto [event, part, micro] = steps.at(i + 1).entries.front();
        ASSERT_TRUE(event == Event::Forward || event == Event::Backward ||
                    event == Event::Weights);
        Event needed = event == Event::Forward ? Event::ReceiveForward
                                               : Event::ReceiveBackward;
        ASSERT_EQ(std::ranges::count(steps[i].entries,
                                     Timetable::Entry{needed, part, micro}),
                  0)
            << describe(p);
      }
    }
  }
}

/// The messages that one more micro-batch adds to the step of four stages.
double exposedMessages(ScheduleKind kind, int64_t chunks, bool train,
                       bool overlaps, double slowdown = 0) {
  constexpr double kMessage = 0.125;
  auto stepOf = [&](int64_t microBatches, double message) {
    Pipeline p{kind, 4, chunks, microBatches, train, overlaps};
    std::vector<PartSeconds> parts(p.parts(), {1, 1, 1, message, message});
    return std::ranges::max(play(Timetable(p), parts, slowdown), {},
                            &StageSeconds::end)
        .end;
  };
  return (stepOf(32, kMessage) - stepOf(16, kMessage) - stepOf(32, 0) +
          stepOf(16, 0)) /
         16 / kMessage;
}

TEST(Schedule, OverlapHidesEachMessageThatHasSlack) {
  EXPECT_EQ(exposedMessages(GPipe, 1, true, false), 2);
  EXPECT_EQ(exposedMessages(GPipe, 1, true, true), 0);
  EXPECT_EQ(exposedMessages(GPipe, 1, true, true, 0.25), 0.5);
  EXPECT_EQ(exposedMessages(OneFOneB, 1, false, false), 1);
  EXPECT_EQ(exposedMessages(OneFOneB, 1, false, true), 0);
  EXPECT_EQ(exposedMessages(Interleaved, 2, true, false), 4);
  EXPECT_EQ(exposedMessages(Interleaved, 2, true, true), 0);
  EXPECT_GE(exposedMessages(ZeroBubble, 1, true, false), 2);
  EXPECT_EQ(exposedMessages(ZeroBubble, 1, true, true), 1);
  // Here a micro-batch's round trip sets the pace.
  EXPECT_EQ(exposedMessages(OneFOneB, 1, true, true), 2);
}

TEST(Schedule, ADeadlockIsRefusedWithItsCycle) {
  Pipeline pipeline{GPipe, 3, 1, 2, true};
  Schedule schedule = makeSchedule(pipeline);
  // The middle stage wants a gradient back before the last has all that it
  // waits for. The first stage is stuck too, but is not to blame.
  std::swap(schedule[1][1], schedule[1][2]);
  EXPECT_EQ(refusalOf(pipeline, schedule),
            "the schedule deadlocks: stage 1 waits at backward 0 of part 1 for "
            "backward 0 of part 2; stage 2 waits at forward 1 of part 2 for "
            "forward 1 of part 1");

  pipeline = {ZeroBubble, 1, 1, 1, true};
  schedule = makeSchedule(pipeline);
  std::swap(schedule[0][1], schedule[0][2]);
  EXPECT_EQ(refusalOf(pipeline, schedule),
            "the schedule deadlocks: stage 0 waits at weights 0 of part 0 for "
            "backward 0 of part 0");
}

TEST(Schedule, WorkThatIsMissingOrMisplacedIsRefused) {
  Pipeline pipeline{GPipe, 2, 1, 2, false};
  auto withLastStage = [&](std::vector<Work> order) {
    return refusalOf(pipeline, {makeSchedule(pipeline)[0], std::move(order)});
  };
  Work first{Phase::Forward, 1, 0}, second{Phase::Forward, 1, 1};
  EXPECT_EQ(withLastStage({first, second}), "accepted in 3 rounds");
  EXPECT_EQ(withLastStage({first}), "stage 1 never runs forward 1 of part 1");
  EXPECT_EQ(withLastStage({first, first}),
            "stage 1 runs forward 0 of part 1 twice");
  EXPECT_EQ(withLastStage({second, first}),
            "stage 1 runs forward 1 of part 1 before forward 0 of part 1");
  EXPECT_EQ(withLastStage({{Phase::Forward, 0, 0}}),
            "stage 1 runs forward 0 of part 0, which is not its work");
  EXPECT_EQ(withLastStage({{Phase::Backward, 1, 0}}),
            "stage 1 runs backward 0 of part 1, which is not its work");
  EXPECT_EQ(refusalOf(pipeline, {{}}), "the schedule has 1 stages, not 2");
  EXPECT_EQ(refusalOf({GPipe, 2, 2, 2, true}, {{}, {}}),
            "2 chunks need the interleaved schedule and at least two stages");
}

} // namespace
