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

/// An empty path or word, like an empty number, means that its flag was not
/// given.
struct RunOptions {
  std::string executable;
  std::string weights, inputs;
  std::string save, outputs, gradients;
  std::string resume;
  /// Files of tokens, and the type of one that is not `.npy`.
  std::string data, evalData, dataType;
  /// With 0, only after the last step.
  int64_t saveEvery = 0, evalEvery = 0;
  /// With 0, all of `evalData`.
  int64_t evalBatches = 0;
  /// A resumed checkpoint holds the defaults of these, or else the executable.
  std::optional<int64_t> steps, warmup, decaySteps;
  std::optional<double> learningRate, minLearningRate, weightDecay, clip;
  std::string schedule, decayOn;
  std::optional<uint64_t> seed;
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

/// A check for CLI11. With `--save "$UNSET"`, a command would otherwise do as
/// if the flag had not been given.
std::string refuseEmpty(const std::string &value);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_RUNOPTIONS_H
