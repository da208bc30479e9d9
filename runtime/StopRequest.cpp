#include "runtime/StopRequest.h"

#include <atomic>

namespace kerf::runtime {

/// Any thread may take the signal.
static std::atomic<bool> requested = false;

static void catchSignal(int number) {
  if (std::signal(number, [](int) { requested = true; }) == SIG_IGN)
    std::signal(number, SIG_IGN);
}

void catchStopSignals() {
  for (int number : kStopSignals)
    catchSignal(number);
  // Ctrl-C ends the `tee` of `kerf run | tee log` before the last line is
  // printed.
  catchSignal(SIGPIPE);
}

bool stopRequested() { return requested; }

} // namespace kerf::runtime
