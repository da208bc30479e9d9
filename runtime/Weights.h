// Finds a model's weights in files, and loads a rank's pieces of them.

#ifndef KERF_RUNTIME_WEIGHTS_H
#define KERF_RUNTIME_WEIGHTS_H

#include "runtime/Arena.h"
#include "runtime/format/Placement.h"
#include "runtime/format/Safetensors.h"

namespace kerf::runtime {

/// The file of a folder that holds all of its weights.
inline constexpr const char *kWeightsFile = "model.safetensors";

struct StoredWeights {
  /// For each of the manifest's weights, its `storedTensorsOf`.
  std::vector<std::vector<format::TensorView>> tensors;
  std::vector<format::SafetensorsFile> files;
};

/// Opens a safetensors file or a Hugging Face folder, reading only headers.
/// Throws `InputError` unless it has every weight, in the right shape and type.
StoredWeights openWeights(const std::filesystem::path &path,
                          const format::Manifest &manifest);

/// The same in files that are open. `path` is for messages.
StoredWeights findWeights(std::vector<format::SafetensorsFile> files,
                          const std::filesystem::path &path,
                          const format::Manifest &manifest);

/// Without `stored` weights, the parameters are drawn from `seed`.
void loadParameters(const format::Place &place, const Arena &arena,
                    const StoredWeights *stored, uint64_t seed = 0);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_WEIGHTS_H
