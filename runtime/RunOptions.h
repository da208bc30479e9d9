// The flags that `kerf run` and `kerf-run` share.

#ifndef KERF_RUNTIME_RUNOPTIONS_H
#define KERF_RUNTIME_RUNOPTIONS_H

#include "runtime/World.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace CLI { // NOLINT(readability-identifier-naming)
class App;
} // namespace CLI

namespace kerf::runtime {

inline constexpr int64_t kMaxThreads = 4096;

/// An empty path means that its flag was not given.
struct RunOptions {
  std::string executable;
  std::string weights, inputs;
  std::string save, outputs, gradients;
  int64_t steps = 1;
  /// The executable holds the defaults.
  std::optional<double> learningRate, weightDecay;
  uint64_t seed = 0;
  /// With 0, the ranks on a host share its usable cores.
  int64_t threads = 0;
  double timeoutSeconds = kDefaultTimeoutSeconds;
  bool json = false;
  bool profile = false;
  std::string trace;
};

/// Adds the positional executable and every flag, `--json` included.
void addRunOptions(CLI::App &app, RunOptions &options);

/// The arguments that parse to `options`.
std::vector<std::string> toArguments(const RunOptions &options);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_RUNOPTIONS_H
