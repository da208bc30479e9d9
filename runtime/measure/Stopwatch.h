// Times short pieces of work on a machine that may be busy with other things.

#ifndef KERF_RUNTIME_MEASURE_STOPWATCH_H
#define KERF_RUNTIME_MEASURE_STOPWATCH_H

#include "runtime/Backend.h"

namespace kerf::runtime {

struct Probe {
  /// Queues the work once.
  std::function<void()> run;
  /// Whether the ranks have to start it together.
  bool communicates = false;
};

/// The seconds that each probe takes on the slowest rank. All ranks call this
/// with the same probes, and run them at the same time, as in a step.
///
/// The probes take turns, round after round, for about `seconds` and at least
/// one round, so a disturbance touches few of any one probe's samples. It can
/// only add time, so a probe's time is the lower quartile of its samples.
std::vector<double> timeProbes(Backend &backend, std::span<const Probe> probes,
                               double seconds);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_MEASURE_STOPWATCH_H
