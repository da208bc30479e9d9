// Checks a schedule, and orders its messages. The planner plays the same
// timetable that the pipeline pass emits.

#ifndef KERF_PASSES_SCHEDULE_TIMETABLE_H
#define KERF_PASSES_SCHEDULE_TIMETABLE_H

#include "passes/schedule/Schedule.h"

#include <span>

namespace kerf {

/// A schedule in rounds. In a round each stage first posts an exchange with its
/// neighbours, and then does at most one piece of work. Both ends of a message
/// post it in the same round, so even blocking sends cannot deadlock. Rounds
/// fix only the order: no stage waits for any but its neighbours.
///
/// A message leaves in the round that needs it. In a steady state that makes a
/// result and a gradient cross in one exchange, so two neighbours meet once for
/// each micro-batch, and phases of unequal lengths cost no time.
///
/// If the pipeline `overlaps`, a message leaves a round sooner, provided that
/// its value is ready and its receiver has no other to take in then. An
/// exchange runs beside the stage's next step, if that is work which needs
/// nothing from it. Only the wait moves, so the order stays free of deadlock.
class Timetable {
public:
  /// What happens to one micro-batch in one part, in order.
  enum class Event : uint8_t {
    ReceiveForward,
    Forward,
    SendForward,
    ReceiveBackward,
    Backward,
    SendBackward,
    Weights,
  };
  struct Entry {
    Event event;
    int64_t part, micro;

    bool operator==(const Entry &) const = default;
  };
  /// One piece of work, or messages that progress together.
  struct Step {
    std::vector<Entry> entries;
    /// These messages are waited for only after the next step.
    bool isBesideNext = false;
  };
  struct Task : Work {
    /// It starts before the stage's last exchange has finished.
    bool isBesideExchange = false;
  };

  /// Throws `std::invalid_argument` unless each stage has exactly its own work,
  /// takes the micro-batches of a part and phase in order, and can finish. The
  /// error names the cycle of stages that would wait for each other.
  Timetable(const Pipeline &pipeline, const Schedule &schedule);
  explicit Timetable(const Pipeline &pipeline)
      : Timetable(pipeline, makeSchedule(pipeline)) {}

  const Pipeline &pipeline() const { return shape; }
  int64_t stages() const { return shape.stages; }
  int64_t rounds() const { return std::ssize(roundStarts) - 1; }
  std::span<const Task> workIn(int64_t round) const {
    return {tasks.data() + roundStarts[round],
            tasks.data() + roundStarts[round + 1]};
  }
  /// Each as the work that needs it. No stage receives two in a round.
  std::span<const Work> messagesIn(int64_t round) const {
    return {messages.data() + messageStarts[round],
            messages.data() + messageStarts[round + 1]};
  }
  /// All that a stage does, in order.
  std::vector<Step> stepsOf(int64_t stage) const;

  /// The most micro-batches that have passed `first` but not yet `last`: the
  /// number of copies of a value which lives between those two. An event that
  /// this part or pipeline lacks stands for the nearest that it has. A receive
  /// counts when it is posted, and a send when it is waited for. The time taken
  /// is linear in the micro-batches.
  int64_t inFlight(int64_t part, Event first, Event last) const;

private:
  void placeWork(const Schedule &schedule);
  void placeMessages();
  void placeWaits();
  size_t indexOf(Event event, int64_t part, int64_t micro) const;

  Pipeline shape;
  std::vector<Task> tasks;
  std::vector<Work> messages;
  std::vector<size_t> roundStarts{0}, messageStarts{0};
  /// Of each event: 2r for the work of round r, and 2r - 1 for its exchange.
  std::vector<int32_t> times;
};

Timetable::Event eventOf(Phase phase);

/// One micro-batch's times in one part.
struct PartSeconds {
  double forward = 0, backward = 0, weights = 0;
  /// The messages that this part sends; 0 if there is none.
  double sendForward = 0, sendBackward = 0;
};

struct StageSeconds {
  /// When its last work or message ends.
  double end = 0;
  /// Its time inside messages that no work hides, without the wait for their
  /// other ends.
  double messages = 0;
};

/// A stretch of a stage's time. Between its spans a stage waits.
struct PlayedSpan {
  int64_t stage = 0;
  /// None for time inside messages.
  std::optional<Work> work;
  double begin = 0, end = 0;
};

/// A message starts when both of its ends have reached it, and an exchange ends
/// when all of its messages are done. Work beside it loses the share `slowdown`
/// of its time. A `log` gets each stage's spans in order.
std::vector<StageSeconds> play(const Timetable &timetable,
                               std::span<const PartSeconds> parts,
                               double slowdown = 0,
                               std::vector<PlayedSpan> *log = nullptr);

} // namespace kerf

#endif // KERF_PASSES_SCHEDULE_TIMETABLE_H
