// Replays the commands of a rank's stage on its backend.

#ifndef KERF_RUNTIME_EXECUTOR_H
#define KERF_RUNTIME_EXECUTOR_H

#include "runtime/Backend.h"
#include "runtime/Profile.h"
#include "runtime/format/Placement.h"

namespace kerf::runtime {

/// Makes the backend's groups and tokens, prepares each distinct GEMM and
/// attention, and returns a function that queues one step. That function only
/// resolves addresses, and returns the bytes that this rank sends. Routines and
/// loops stay as they are, so it is no larger than the manifest.
///
/// All ranks call this together, with a validated manifest. With a `profile`,
/// the step waits for each command and adds its time.
std::function<int64_t()> prepareStep(Backend &backend,
                                     const format::Place &place,
                                     std::byte *arena,
                                     Profile *profile = nullptr);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_EXECUTOR_H
