// A run's flags and files, opened and checked against each other. Whatever can
// be wrong with them is found here, before a device is touched.

#ifndef KERF_RUNTIME_JOB_H
#define KERF_RUNTIME_JOB_H

#include "runtime/Inputs.h"
#include "runtime/RunOptions.h"
#include "runtime/Weights.h"
#include "runtime/format/Executable.h"

namespace kerf::runtime {

struct Job {
  RunOptions options;
  format::Executable executable;
  std::optional<Checkpoint> checkpoint;
  Inputs inputs;
};

/// Throws `InputError`.
Job openJob(const RunOptions &options);

/// Creates the folder of `--save`, and throws `InputError` if a file that the
/// run will write cannot be written. One process calls it.
void checkTargets(const Job &job);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_JOB_H
