#include "runtime/StopRequest.h"

#include <atomic>

namespace kerf::runtime {

/// Any thread may take the signal.
static std::atomic<bool> requested = false;

void catchStopSignals() {
  for (int number : kStopSignals)
    if (std::signal(number, [](int) { requested = true; }) == SIG_IGN)
      std::signal(number, SIG_IGN);
}

bool stopRequested() { return requested; }

} // namespace kerf::runtime
