// Starts the ranks of a run on this host, and sees them all end.

#ifndef KERF_RUNTIME_LAUNCHER_H
#define KERF_RUNTIME_LAUNCHER_H

#include "runtime/RunOptions.h"
#include "runtime/format/Manifest.h"

#include <filesystem>

namespace kerf::runtime {

/// More processes than this on one host are a plan for a cluster.
inline constexpr int64_t kMaxLocalRanks = 512;

struct LaunchOptions {
  /// The program of a rank. By default, the `kerf-run` beside this program.
  std::filesystem::path runner;
  /// If given, the ranks' standard output goes to this file.
  std::filesystem::path standardOutput;
};

/// Checks the flags and files, and throws `InputError` before any rank starts
/// if they are wrong. Then runs one `kerf-run` for each device and returns the
/// run's exit status; if that is not 0, one message on standard error has said
/// why. No process is left behind. A run with `--save` is passed the signals of
/// `kStopSignals`; any other ends at once, and the signal is then raised here.
int launch(const RunOptions &run, const LaunchOptions &options = {});

/// The same for any flags of `kerf-run`, which are not checked.
int launch(format::Target target, int64_t ranks,
           std::vector<std::string> command, const LaunchOptions &options = {});

} // namespace kerf::runtime

#endif // KERF_RUNTIME_LAUNCHER_H
