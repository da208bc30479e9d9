// Replays the commands of a rank's stage on its backend.

#ifndef KERF_RUNTIME_EXECUTOR_H
#define KERF_RUNTIME_EXECUTOR_H

#include "runtime/Backend.h"
#include "runtime/Profile.h"
#include "runtime/format/Placement.h"

namespace kerf::runtime {

/// Makes the backend's groups and tokens, prepares each distinct GEMM and
/// attention, and returns for each of `calls` a function that queues it. That
/// function only resolves addresses, and returns the bytes that this rank
/// sends. Routines and loops stay as they are, so it is no larger than the
/// manifest. The backend may record the calls, unless some rank's read counts
/// on the host or are very long.
///
/// All ranks call this together and once, with calls of a validated manifest.
/// With a `profile`, nothing is recorded, and each function waits for its
/// commands and adds their times.
std::vector<std::function<int64_t()>>
prepareCalls(Backend &backend, const format::Place &place, std::byte *arena,
             const std::vector<const format::Call *> &calls,
             Profile *profile = nullptr);

/// For the stage's step alone.
inline std::function<int64_t()> prepareStep(Backend &backend,
                                            const format::Place &place,
                                            std::byte *arena,
                                            Profile *profile = nullptr) {
  return prepareCalls(backend, place, arena,
                      {&place.manifest.stages[place.stage()].step}, profile)[0];
}

} // namespace kerf::runtime

#endif // KERF_RUNTIME_EXECUTOR_H
