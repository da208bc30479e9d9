// Starts the ranks of a run on this host, and sees them all end.

#ifndef KERF_RUNTIME_LAUNCHER_H
#define KERF_RUNTIME_LAUNCHER_H

#include "runtime/RunOptions.h"

#include <filesystem>

namespace kerf::runtime {

struct LaunchOptions {
  /// The program of a rank. By default, the `kerf-run` beside this program.
  std::filesystem::path runner;
  /// If given, the ranks' standard output goes to this file.
  std::filesystem::path standardOutput;
};

/// Checks the flags and files, and throws `InputError` before any rank starts
/// if they are wrong. Then runs one `kerf-run` for each device and returns the
/// run's exit status; if that is not 0, one message on standard error has said
/// why. No process is left behind.
int launch(const RunOptions &run, const LaunchOptions &options = {});

} // namespace kerf::runtime

#endif // KERF_RUNTIME_LAUNCHER_H
