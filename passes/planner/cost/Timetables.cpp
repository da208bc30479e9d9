#include "passes/planner/cost/Timetables.h"

namespace kerf::planner {

SlottedTimetable::SlottedTimetable(const Pipeline &pipeline)
    : timetable(pipeline) {
  using enum Timetable::Event;
  for (int64_t part = 0; part < pipeline.parts(); ++part) {
    auto copies = [&](Timetable::Event first, Timetable::Event last) {
      return timetable.inFlight(part, first, last);
    };
    Slots &held = slots.emplace_back();
    held.sentForward = copies(Forward, SendForward);
    if (!pipeline.train) {
      held.receivedForward = copies(ReceiveForward, SendForward);
      continue;
    }
    // What arrives is passed on, or used by the last phase at the latest.
    Timetable::Event last = eventOf(pipeline.lastPhase());
    held.receivedForward = copies(ReceiveForward, last);
    held.receivedBackward = std::max(copies(ReceiveBackward, SendBackward),
                                     copies(ReceiveBackward, last));
    held.sentBackward = copies(Backward, SendBackward);
    held.saved = copies(Forward, Backward);
    if (last == Weights) {
      held.passed = copies(Backward, Weights);
      held.savedLonger = copies(Forward, Weights);
    }
  }
}

} // namespace kerf::planner
