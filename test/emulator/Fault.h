// What the emulator does when a rule is broken.

#ifndef KERF_TEST_EMULATOR_FAULT_H
#define KERF_TEST_EMULATOR_FAULT_H

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace kerf::emulator {

/// Ends the process. An error code could be ignored, or taken for the absence
/// of a GPU, which skips a test.
[[noreturn]] inline void fault(std::string_view message) {
  std::fputs(("CUDA emulator: " + std::string(message) + "\n").c_str(), stderr);
  std::abort();
}

inline void require(bool condition, std::string_view message) {
  if (!condition)
    fault(message);
}

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_FAULT_H
