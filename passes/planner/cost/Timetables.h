// The timetables of a search, each made once, with the copies of each kind of
// value that they keep alive.

#ifndef KERF_PASSES_PLANNER_COST_TIMETABLES_H
#define KERF_PASSES_PLANNER_COST_TIMETABLES_H

#include "passes/planner/cost/Chain.h"
#include "passes/schedule/Timetable.h"

namespace kerf::planner {

/// The micro-batches for which one part holds each kind of value at once.
struct Slots {
  int64_t saved = 1, passed = 1, savedLonger = 1;
  int64_t receivedForward = 1, sentForward = 1;
  int64_t receivedBackward = 1, sentBackward = 1;

  int64_t bytesOf(const BlockCost &blocks) const {
    return saved * blocks.savedBytes + passed * blocks.passedBytes +
           savedLonger * blocks.savedLongerBytes;
  }
  /// For the boundaries before and after the part.
  int64_t bytesOf(const Boundary &before, const Boundary &after) const {
    return receivedForward * before.forwardHeldBytes +
           sentBackward * before.backwardHeldBytes +
           sentForward * after.forwardHeldBytes +
           receivedBackward * after.backwardHeldBytes;
  }
};

struct SlottedTimetable {
  explicit SlottedTimetable(const Pipeline &pipeline);

  Timetable timetable;
  /// For each part.
  std::vector<Slots> slots;
};

class Timetables {
public:
  const SlottedTimetable &of(const Pipeline &pipeline) {
    return known.try_emplace(pipeline, pipeline).first->second;
  }

private:
  std::map<Pipeline, SlottedTimetable> known;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_TIMETABLES_H
