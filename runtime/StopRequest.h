// The signals that ask a run to save and stop.

#ifndef KERF_RUNTIME_STOPREQUEST_H
#define KERF_RUNTIME_STOPREQUEST_H

#include <array>
#include <csignal>

namespace kerf::runtime {

/// SIGUSR1 is for mpirun, which passes it on; after any of the others it kills
/// its ranks within a second.
inline constexpr std::array kStopSignals = {SIGTERM, SIGINT, SIGHUP, SIGUSR1};

/// From here on those signals, and SIGPIPE, do not end the process. One that it
/// was started to ignore, as by `nohup`, stays ignored.
void catchStopSignals();

/// Whether this process has had one since. Other ranks may not have.
bool stopRequested();

} // namespace kerf::runtime

#endif // KERF_RUNTIME_STOPREQUEST_H
