// A process's place among the ranks of a run.

#ifndef KERF_RUNTIME_WORLD_H
#define KERF_RUNTIME_WORLD_H

#include <cstdint>

namespace kerf::runtime {

/// That of `--timeout`.
inline constexpr double kDefaultTimeoutSeconds = 600;

struct World {
  int64_t rank = 0, size = 1;
  /// Among the ranks on this host.
  int64_t localRank = 0, localSize = 1;
};

/// Reads what `mpirun`, `torchrun`, `srun` or `kerf run` left in the
/// environment. A process that none of them started is alone.
World worldFromEnvironment();

} // namespace kerf::runtime

#endif // KERF_RUNTIME_WORLD_H
