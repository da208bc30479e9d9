// The order in which pipeline stages work and talk. The planner simulates the
// same timetable that the pipeline pass emits.

#ifndef KERF_PASSES_SCHEDULE_SCHEDULE_H
#define KERF_PASSES_SCHEDULE_SCHEDULE_H

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kerf {

enum class ScheduleKind : uint8_t { OneFOneB, GPipe };

std::string_view nameOf(ScheduleKind kind);
std::optional<ScheduleKind> parseScheduleKind(std::string_view name);

/// One micro-batch's pass through one stage.
struct Work {
  bool backward = false;
  int64_t micro = 0;

  bool operator==(const Work &) const = default;
};

/// The order of each stage's work.
using Schedule = std::vector<std::vector<Work>>;

Schedule makeSchedule(ScheduleKind kind, int64_t stages, int64_t microBatches,
                      bool train);

/// A schedule in rounds. In a round each stage does at most one piece of work,
/// and then it exchanges with its neighbours whatever that round produced. Both
/// ends of a message post it in the same round, so blocking sends cannot
/// deadlock. Rounds fix only the order: no stage waits for any but its
/// neighbours.
class Timetable {
public:
  /// What happens to one micro-batch on one stage, in order.
  enum class Event : uint8_t {
    ReceiveForward,
    Forward,
    SendForward,
    ReceiveBackward,
    Backward,
    SendBackward,
  };
  struct Entry {
    Event event;
    int64_t micro;

    bool operator==(const Entry &) const = default;
  };

  /// Throws `std::invalid_argument`, naming the stages, if the order of work
  /// would deadlock.
  explicit Timetable(const Schedule &schedule);

  int64_t stages() const { return stageCount; }
  int64_t rounds() const { return std::ssize(table) / stageCount; }
  const std::optional<Work> &work(int64_t round, int64_t stage) const {
    return table[round * stageCount + stage];
  }
  /// What a stage sends and receives, all at once, at the end of a round.
  std::vector<Entry> messages(int64_t round, int64_t stage) const;

  /// The most micro-batches that have passed `first` but not yet `last`: the
  /// number of copies of a value which lives between those two.
  int64_t inFlight(int64_t stage, Event first, Event last) const;

private:
  int64_t stageCount;
  std::vector<std::optional<Work>> table;
};

} // namespace kerf

#endif // KERF_PASSES_SCHEDULE_SCHEDULE_H
