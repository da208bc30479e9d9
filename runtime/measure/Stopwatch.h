// Times short pieces of work on a machine that may be busy with other things.

#ifndef KERF_RUNTIME_MEASURE_STOPWATCH_H
#define KERF_RUNTIME_MEASURE_STOPWATCH_H

#include "runtime/Backend.h"

namespace kerf::runtime {

struct Probe {
  enum class Kind : uint8_t {
    /// The device does the work, some time after the call.
    Queued,
    /// The calling thread does it, so the time in which the system runs
    /// something else on its core does not count.
    OnThisThread,
    /// The ranks start it together.
    Collective,
  };
  /// Queues the work once.
  std::function<void()> run;
  Kind kind = Kind::Queued;
};

/// The seconds that each probe takes on the slowest rank. All ranks call this
/// with the same probes, and run them at the same time, as in a step.
///
/// The probes take turns, round after round, for about `seconds` and at least
/// one round, so a disturbance touches few of any one probe's samples. Its time
/// is their median; for a collective, which any rank's delay holds up, their
/// lower quartile.
std::vector<double> timeProbes(Backend &backend, std::span<const Probe> probes,
                               double seconds);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_MEASURE_STOPWATCH_H
