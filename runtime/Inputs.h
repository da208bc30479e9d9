// The tensors of `--inputs`, and each step's batch of them.

#ifndef KERF_RUNTIME_INPUTS_H
#define KERF_RUNTIME_INPUTS_H

#include "runtime/Arena.h"
#include "runtime/format/Placement.h"
#include "runtime/format/Safetensors.h"

namespace kerf::runtime {

struct Inputs {
  /// One for each of the manifest's inputs; empty if it takes its default
  /// value.
  std::vector<std::optional<format::TensorView>> tensors;
  format::SafetensorsFile file;
};

/// Checks names, shapes, types and every element, and throws `InputError` at
/// the first fault. `path` is empty if the flag was not given.
Inputs openInputs(const std::filesystem::path &path,
                  const format::Manifest &manifest);

/// Writes this rank's pieces of a batch, for all micro-batches. Batches count
/// from 0, take rows in order, and wrap around.
void loadBatch(const format::Place &place, const Arena &arena,
               const Inputs &inputs, int64_t batch);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_INPUTS_H
