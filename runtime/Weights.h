// Finds a model's weights in a checkpoint, and loads a rank's pieces of them.

#ifndef KERF_RUNTIME_WEIGHTS_H
#define KERF_RUNTIME_WEIGHTS_H

#include "runtime/Arena.h"
#include "runtime/format/Placement.h"
#include "runtime/format/Safetensors.h"

namespace kerf::runtime {

/// The file of a folder that holds all of its weights.
inline constexpr const char *kWeightsFile = "model.safetensors";

struct Checkpoint {
  /// For each of the manifest's weights, its `storedTensorsOf`.
  std::vector<std::vector<format::TensorView>> tensors;
  std::vector<format::SafetensorsFile> files;
};

/// Opens a safetensors file or a Hugging Face folder, reading only headers.
/// Throws `InputError` unless it has every weight, in the right shape and type.
Checkpoint openCheckpoint(const std::filesystem::path &path,
                          const format::Manifest &manifest);

/// Without a checkpoint, the parameters are drawn from `seed`.
void loadParameters(const format::Place &place, const Arena &arena,
                    const std::optional<Checkpoint> &checkpoint, uint64_t seed);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_WEIGHTS_H
