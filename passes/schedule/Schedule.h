// The order in which each stage of a pipeline does its work.

#ifndef KERF_PASSES_SCHEDULE_SCHEDULE_H
#define KERF_PASSES_SCHEDULE_SCHEDULE_H

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

enum class ScheduleKind : uint8_t { OneFOneB, GPipe, Interleaved, ZeroBubble };

std::string_view nameOf(ScheduleKind kind);
std::optional<ScheduleKind> parseScheduleKind(std::string_view name);

/// `Weights` computes the gradients of parameters. It is a phase of its own
/// only under `ZeroBubble`, and otherwise belongs to `Backward`.
enum class Phase : uint8_t { Forward, Backward, Weights };

std::string_view nameOf(Phase phase);

/// One micro-batch's pass through one part of the model.
struct Work {
  Phase phase = Phase::Forward;
  int64_t part = 0, micro = 0;

  bool operator==(const Work &) const = default;
};

/// The model is a chain of `stages`·`chunks` parts, dealt to the stages in
/// turn. Several chunks need `Interleaved`, and several stages.
struct Pipeline {
  ScheduleKind kind = ScheduleKind::OneFOneB;
  int64_t stages = 1, chunks = 1, microBatches = 1;
  bool train = true;
  /// Messages run beside work where they can. Otherwise each one blocks.
  bool overlaps = false;

  int64_t parts() const { return stages * chunks; }
  int64_t stageOf(int64_t part) const { return part % stages; }
  Phase lastPhase() const {
    if (!train)
      return Phase::Forward;
    return kind == ScheduleKind::ZeroBubble ? Phase::Weights : Phase::Backward;
  }
  /// With several chunks, the forward passes that a stage runs before its first
  /// backward pass.
  int64_t interleavedLead(int64_t stage) const {
    return (chunks - 1) * stages + 2 * (stages - 1 - stage) + 1;
  }
  /// Whether no stage waits for what it has itself set off, but at the turn
  /// from the forward passes to the backward ones.
  bool flowsOneWay() const {
    return chunks == 1 && (!train || kind == ScheduleKind::GPipe);
  }
  /// Why there can be no such pipeline, if so.
  std::optional<std::string> check() const;

  auto operator<=>(const Pipeline &) const = default;
};

/// The order of each stage's work.
using Schedule = std::vector<std::vector<Work>>;

Schedule makeSchedule(const Pipeline &pipeline);

} // namespace kerf

#endif // KERF_PASSES_SCHEDULE_SCHEDULE_H
