// A child process that cannot outlive its owner.

#ifndef KERF_RUNTIME_PROCESS_H
#define KERF_RUNTIME_PROCESS_H

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <sys/types.h>
#include <vector>

namespace kerf::runtime {

/// Changes to this process's environment. No value removes a variable.
using Environment = std::map<std::string, std::optional<std::string>>;

class Process {
public:
  /// `arguments[0]` is the program's path. It never sees `blockedSignals`.
  /// Throws `Failure` if it cannot start.
  Process(std::vector<std::string> arguments, const Environment &environment,
          int standardOutput, int standardError,
          std::span<const int> blockedSignals = {});
  Process(const Process &) = delete;
  Process &operator=(const Process &) = delete;
  /// Kills its descendants, asks it to end, and kills it if it does not.
  ~Process();

  /// Its `waitpid` status, if it ends within `patience`.
  std::optional<int> wait(std::chrono::milliseconds patience = {});
  bool isStopped() const;

private:
  pid_t id = 0;
  std::optional<int> status;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_PROCESS_H
