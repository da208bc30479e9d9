// Where the time of a step goes.

#ifndef KERF_RUNTIME_PROFILE_H
#define KERF_RUNTIME_PROFILE_H

#include <cstdint>
#include <map>
#include <string>

namespace kerf::runtime {

struct Profile {
  struct Entry {
    int64_t calls = 0;
    double seconds = 0;
    /// Of all calls, where known.
    double flops = 0;
  };
  /// By the kind of command, and then by kernel name or shape.
  std::map<std::string, std::map<std::string, Entry>> entries;

  /// Sets all entries to zero, where they are.
  void restart();

  /// A table for one step of `steps`, longest first.
  std::string table(int64_t steps) const;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_PROFILE_H
