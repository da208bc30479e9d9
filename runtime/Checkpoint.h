// A folder from which training continues, under any layout.
//
// `model.safetensors` names the file that holds the rest of the state, and is
// renamed into place last. That one rename replaces the whole checkpoint, so
// weights and state are never from different steps.

#ifndef KERF_RUNTIME_CHECKPOINT_H
#define KERF_RUNTIME_CHECKPOINT_H

#include "runtime/Weights.h"
#include "runtime/format/Executable.h"

namespace kerf::runtime {

inline constexpr int64_t kCheckpointVersion = 1;

struct Checkpoint {
  /// One file each.
  StoredWeights weights, state;
  /// The steps that have been taken.
  int64_t step = 0;

  /// Its metadata has the notes that were saved.
  const format::SafetensorsFile &stateFile() const { return state.files[0]; }
};

/// Reads only headers. Throws `InputError` unless the folder holds a checkpoint
/// of this model and optimizer.
Checkpoint openCheckpoint(const std::filesystem::path &folder,
                          const format::Manifest &manifest);

/// The steps that the checkpoint in a folder has taken, or 0 if there is none.
int64_t findSavedStep(const std::filesystem::path &folder);

/// The number under `key`, if the metadata has that key. Throws `InputError` if
/// it is something else. For `int64_t`, `uint64_t` and `double`.
template <typename Number>
std::optional<Number> readNumber(const format::SafetensorsFile &file,
                                 const std::string &key);

// All ranks call these together.

/// Throws `InputError`, before it loads anything, if a file is damaged.
void loadCheckpoint(Backend &backend, const format::Place &place,
                    const Arena &arena, const Checkpoint &checkpoint);

/// Also writes the executable's files. In forward mode it writes no state. On
/// return the checkpoint is on the disk, and the one before it is gone.
void saveCheckpoint(Backend &backend, const format::Place &place,
                    const Arena &arena, const format::Executable &executable,
                    int64_t step, format::Metadata notes,
                    const std::filesystem::path &folder);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_CHECKPOINT_H
