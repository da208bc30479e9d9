// How much more memory this process may fill. Linux grants any allocation, and
// kills a process only when it touches too much of it.

#ifndef KERF_RUNTIME_CPU_FREEMEMORY_H
#define KERF_RUNTIME_CPU_FREEMEMORY_H

#include <cstdint>
#include <string>

namespace kerf::runtime::cpu {

struct FreeMemory {
  int64_t bytes = INT64_MAX;
  /// Whether the bound is a control group's, as in a container or a Slurm job,
  /// and not the host's.
  bool isControlGroup = false;
};

/// Cached files count as free, and swap does not. `root` holds `proc` and
/// `sys`.
FreeMemory freeMemory(const std::string &root = "/");

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_FREEMEMORY_H
