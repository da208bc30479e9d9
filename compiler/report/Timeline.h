// What a plan's devices do and hold, from the start of a step to its end.

#ifndef KERF_COMPILER_REPORT_TIMELINE_H
#define KERF_COMPILER_REPORT_TIMELINE_H

#include "compiler/report/Replay.h"

namespace kerf::report {

struct Span {
  /// The last two are `StageSplit`'s totals, which in truth take turns.
  enum class Kind : uint8_t { Pass, Messages, Gradients, Update };
  Kind kind = Kind::Pass;
  /// Of a pass.
  Work work;
  double begin = 0, end = 0;
};

/// For each stage, in order. The gaps are its bubble.
std::vector<std::vector<Span>> timelineOf(const Replay &replay);

/// The activations that are in use. The rest of what a plan holds is constant.
struct Activations {
  int64_t savedBytes = 0, temporaryBytes = 0;
};

/// The most in each of `samples` equal stretches of a stage's step.
std::vector<Activations> activationsOf(const Replay &replay, int64_t stage,
                                       size_t samples);

/// The timeline, with the blocks and ops of each pass, as a file for Perfetto.
std::string toTraceFile(const Replay &replay);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_TIMELINE_H
