// The two ways in which a command fails, and the exit status of each.

#ifndef KERF_RUNTIME_FORMAT_ERROR_H
#define KERF_RUNTIME_FORMAT_ERROR_H

#include <stdexcept>

namespace kerf {

/// The work could not be done: nothing fits, a rank died, a disk is full.
struct Failure : std::runtime_error {
  using runtime_error::runtime_error;
  static constexpr int kExitStatus = 1;
};

/// The user's flags or files are wrong. The message names the file or flag,
/// what was found, and what would work.
struct InputError : std::runtime_error {
  using runtime_error::runtime_error;
  static constexpr int kExitStatus = 2;
};

} // namespace kerf

#endif // KERF_RUNTIME_FORMAT_ERROR_H
