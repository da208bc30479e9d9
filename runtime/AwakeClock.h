// The clock by which silence is timed.

#ifndef KERF_RUNTIME_AWAKECLOCK_H
#define KERF_RUNTIME_AWAKECLOCK_H

#include <algorithm>
#include <chrono>
#include <sstream>

namespace kerf::runtime {

/// How often a rank shows that it is alive. The least timeout is a few of them.
inline constexpr std::chrono::duration<double> kBeatPeriod(0.2);

/// Leaves out the time for which its own process did not run, so that a job
/// which is suspended as a whole, by Ctrl-Z or a scheduler, wakes to find
/// nobody late. It must be read more often than every `kBeatPeriod`.
class AwakeClock {
public:
  /// Since it was made.
  double seconds() {
    auto now = std::chrono::steady_clock::now();
    std::chrono::duration<double> gap = now - lastReading;
    lastReading = now;
    return elapsedSeconds += std::min(gap, kBeatPeriod).count();
  }

private:
  std::chrono::steady_clock::time_point lastReading =
      std::chrono::steady_clock::now();
  double elapsedSeconds = 0;
};

/// `2.5 s (--timeout)`, for messages.
inline std::string describeTimeout(double seconds) {
  std::ostringstream text;
  text << seconds << " s (--timeout)";
  return text.str();
}

} // namespace kerf::runtime

#endif // KERF_RUNTIME_AWAKECLOCK_H
