#include "passes/schedule/Schedule.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace kerf {
namespace {

using Order = std::vector<Work>;

/// Runs `lead` forward passes, then a backward and a forward pass in turn, and
/// then the backward passes that are left. `nth` names the n-th of a phase.
template <typename Nth>
Order alternate(int64_t count, int64_t lead, Nth nth) {
  Order order;
  order.reserve(2 * count);
  for (int64_t n = 0; n < std::min(lead, count); ++n)
    order.push_back(nth(Phase::Forward, n));
  for (int64_t n = 0; n < count; ++n) {
    order.push_back(nth(Phase::Backward, n));
    if (n + lead < count)
      order.push_back(nth(Phase::Forward, n + lead));
  }
  return order;
}

Order withLead(const Pipeline &pipeline, int64_t stage, int64_t lead) {
  return alternate(pipeline.microBatches, lead, [&](Phase phase, int64_t n) {
    return Work{phase, stage, n};
  });
}

Order gpipe(const Pipeline &pipeline, int64_t stage) {
  return withLead(pipeline, stage, pipeline.microBatches);
}

Order oneFOneB(const Pipeline &pipeline, int64_t stage) {
  return withLead(pipeline, stage, pipeline.stages - stage);
}

/// Micro-batches go in groups of one for each stage, and a group passes through
/// all chunks before the next one starts.
Order interleaved(const Pipeline &pipeline, int64_t stage) {
  int64_t stages = pipeline.stages, chunks = pipeline.chunks;
  if (chunks == 1)
    return oneFOneB(pipeline, stage);
  auto nth = [&](Phase phase, int64_t n) {
    int64_t chunk = n / stages % chunks, group = n / stages / chunks;
    if (phase == Phase::Backward)
      chunk = chunks - 1 - chunk;
    return Work{phase, chunk * stages + stage, group * stages + n % stages};
  };
  // A short last group keeps the places of a full one. Closing up its gaps
  // would deadlock, whereas leaving work out of a sound order cannot.
  int64_t groups = (pipeline.microBatches + stages - 1) / stages;
  Order order = alternate(groups * pipeline.parts(),
                          pipeline.interleavedLead(stage), nth);
  std::erase_if(order, [&](const Work &work) {
    return work.micro >= pipeline.microBatches;
  });
  return order;
}

/// ZB-H1: 1F1B in which each stage puts off its weights' gradients for as long
/// as it then holds no more micro-batches than the first stage. What was put
/// off fills the wait at the end.
Order zeroBubble(const Pipeline &pipeline, int64_t stage) {
  Order order;
  order.reserve(3 * pipeline.microBatches);
  int64_t next = 0;
  for (const Work &work : oneFOneB(pipeline, stage)) {
    order.push_back(work);
    if (work.phase == Phase::Backward && work.micro >= stage)
      order.push_back({Phase::Weights, stage, next++});
  }
  while (next < pipeline.microBatches)
    order.push_back({Phase::Weights, stage, next++});
  return order;
}

struct Definition {
  std::string_view name;
  Order (*order)(const Pipeline &, int64_t stage);
};

/// By `ScheduleKind`.
constexpr std::array<Definition, 4> kSchedules{{{"1f1b", oneFOneB},
                                                {"gpipe", gpipe},
                                                {"interleaved", interleaved},
                                                {"zero-bubble", zeroBubble}}};

} // namespace

std::string_view nameOf(ScheduleKind kind) {
  return kSchedules[static_cast<size_t>(kind)].name;
}

std::optional<ScheduleKind> parseScheduleKind(std::string_view name) {
  for (size_t i = 0; i < kSchedules.size(); ++i)
    if (kSchedules[i].name == name)
      return static_cast<ScheduleKind>(i);
  return std::nullopt;
}

std::string_view nameOf(Phase phase) {
  constexpr std::array kNames{"forward", "backward", "weights"};
  return kNames[static_cast<size_t>(phase)];
}

std::optional<std::string> Pipeline::check() const {
  if (stages < 1 || chunks < 1 || microBatches < 1)
    return "a pipeline needs at least one stage, chunk and micro-batch";
  if (chunks > 1 && (kind != ScheduleKind::Interleaved || stages == 1))
    return std::to_string(chunks) +
           " chunks need the interleaved schedule and at least two stages";
  return std::nullopt;
}

Schedule makeSchedule(const Pipeline &pipeline) {
  if (std::optional<std::string> fault = pipeline.check())
    throw std::invalid_argument(*fault);
  Schedule schedule;
  for (int64_t stage = 0; stage < pipeline.stages; ++stage) {
    Order &order = schedule.emplace_back(
        kSchedules[static_cast<size_t>(pipeline.kind)].order(pipeline, stage));
    std::erase_if(order, [&](const Work &work) {
      return work.phase > pipeline.lastPhase();
    });
  }
  return schedule;
}

} // namespace kerf
