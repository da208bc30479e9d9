#include "passes/schedule/Schedule.h"

#include <gtest/gtest.h>

#include <algorithm>

using namespace kerf;
using Event = Timetable::Event;

namespace {

/// Runs the stages with blocking messages and no notion of rounds, and says
/// whether all of them finish.
bool finishes(const Timetable &timetable) {
  using Exchange = std::vector<Timetable::Entry>;
  std::vector<std::vector<Exchange>> left(timetable.stages());
  for (int64_t stage = 0; stage < timetable.stages(); ++stage)
    for (int64_t round = timetable.rounds(); round-- > 0;)
      if (Exchange exchange = timetable.messages(round, stage);
          !exchange.empty())
        left[stage].push_back(exchange);

  for (bool moved = true; moved;) {
    moved = false;
    for (int64_t stage = 0; stage < timetable.stages(); ++stage)
      for (Timetable::Entry sent :
           left[stage].empty() ? Exchange() : left[stage].back()) {
        bool isForward = sent.event == Event::SendForward;
        if (!isForward && sent.event != Event::SendBackward)
          continue;
        std::vector<Exchange> &peer = left[isForward ? stage + 1 : stage - 1];
        Timetable::Entry received{isForward ? Event::ReceiveForward
                                            : Event::ReceiveBackward,
                                  sent.micro};
        if (peer.empty() || std::erase(peer.back(), received) == 0)
          continue;
        std::erase(left[stage].back(), sent);
        moved = true;
      }
    for (std::vector<Exchange> &exchanges : left)
      if (!exchanges.empty() && exchanges.back().empty())
        exchanges.pop_back();
  }
  return std::ranges::all_of(left, &std::vector<Exchange>::empty);
}

TEST(Schedule, FinishesWithBlockingSends) {
  for (ScheduleKind kind : {ScheduleKind::OneFOneB, ScheduleKind::GPipe})
    for (int64_t stages = 1; stages <= 5; ++stages)
      for (int64_t micro = 1; micro <= 9; ++micro)
        for (bool train : {true, false}) {
          Timetable timetable(makeSchedule(kind, stages, micro, train));
          EXPECT_TRUE(finishes(timetable))
              << stages << " stages, " << micro << " micro-batches";
          EXPECT_EQ(timetable.rounds(), (train ? 2 : 1) * (micro + stages - 1));
        }
}

TEST(Schedule, OneFOneBHoldsFewerMicroBatchesThanGPipe) {
  Timetable oneFOneB(makeSchedule(ScheduleKind::OneFOneB, 4, 8, true));
  Timetable gpipe(makeSchedule(ScheduleKind::GPipe, 4, 8, true));
  for (int64_t stage = 0; stage < 4; ++stage) {
    EXPECT_EQ(oneFOneB.inFlight(stage, Event::Forward, Event::Backward),
              4 - stage);
    EXPECT_EQ(gpipe.inFlight(stage, Event::Forward, Event::Backward), 8);
  }
}

TEST(Schedule, ABrokenOrderIsRefusedByName) {
  Schedule schedule = makeSchedule(ScheduleKind::OneFOneB, 2, 2, true);
  // The first stage wants its gradient back before the second has all that it
  // waits for.
  schedule[0] = {{false, 0}, {true, 0}, {false, 1}, {true, 1}};
  schedule[1] = {{false, 0}, {false, 1}, {true, 0}, {true, 1}};
  try {
    Timetable timetable(schedule);
    FAIL() << "it has " << timetable.rounds() << " rounds";
  } catch (const std::invalid_argument &error) {
    EXPECT_STREQ(error.what(),
                 "the schedule deadlocks; stage 0 waits to run backward 0; "
                 "stage 1 waits to run forward 1");
  }
}

} // namespace
