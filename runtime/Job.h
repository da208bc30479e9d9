// A run's flags and files, opened and checked against each other. Whatever can
// be wrong with them is found here, before a device is touched.

#ifndef KERF_RUNTIME_JOB_H
#define KERF_RUNTIME_JOB_H

#include "runtime/Settings.h"
#include "runtime/Tokens.h"

namespace kerf::runtime {

/// How far a run is through its data.
struct DataPosition {
  /// `Tokens::fingerprint`, or a word for `--inputs`.
  std::string data;
  /// Those taken so far, in all epochs.
  int64_t rows = 0;
};

struct Job {
  RunOptions options;
  format::Executable executable;
  /// At most one of these two.
  std::optional<StoredWeights> weights;
  std::optional<Checkpoint> checkpoint;
  Settings settings;
  /// Empty if there is `data`.
  Inputs inputs;
  std::optional<Tokens> data, evalData;
  DataPosition position;
  /// From the start of `evalData`.
  int64_t evaluatedRows = 0;
  /// What the user should hear when the run starts.
  std::vector<std::string> notes;
};

/// Throws `InputError`.
Job openJob(const RunOptions &options);

/// The settings and the position, as `openJob` finds them in a checkpoint.
format::Metadata describeRun(const Job &job);

/// Creates the folder of `--save`, and throws `InputError` if a file that the
/// run will write cannot be written. One process calls it.
void checkTargets(const Job &job);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_JOB_H
