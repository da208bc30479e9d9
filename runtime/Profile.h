// Where the time of a step goes.

#ifndef KERF_RUNTIME_PROFILE_H
#define KERF_RUNTIME_PROFILE_H

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kerf::runtime {

struct Profile {
  struct Entry {
    int64_t calls = 0;
    double seconds = 0;
    /// Of all calls, where known.
    double flops = 0, bytes = 0;
  };
  /// By the kind of command, and then by kernel name or shape.
  std::map<std::string, std::map<std::string, Entry>> entries;

  /// One command, or one call of a routine, for a trace. A collective or an
  /// exchange only starts in its span, and is over by the end of the next wait
  /// for its token.
  struct Span {
    std::string kind, name;
    int64_t micro = 0;
    std::chrono::steady_clock::time_point begin, end;
    /// Negative if the command has none.
    int64_t token = -1;
  };
  bool keepsSpans = false;
  /// In the order of their ends.
  std::vector<Span> spans;

  /// Forgets what was measured.
  void restart();

  /// A table for one step of `steps`, longest first.
  std::string table(int64_t steps) const;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_PROFILE_H
