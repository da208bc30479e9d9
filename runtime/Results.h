// The files that a run leaves: weights, gradients and outputs. All ranks call
// these together. Floating-point tensors are written as f32.

#ifndef KERF_RUNTIME_RESULTS_H
#define KERF_RUNTIME_RESULTS_H

#include "runtime/Arena.h"
#include "runtime/SharedWriter.h"
#include "runtime/format/Executable.h"

namespace kerf::runtime {

/// Writes `model.safetensors`, and the executable's files beside it.
void saveModel(Backend &backend, const format::Place &place, const Arena &arena,
               const format::Executable &executable,
               const std::filesystem::path &folder);

/// Under their weights' names. A frozen weight is left out.
void saveGradients(Backend &backend, const format::Place &place,
                   const Arena &arena, const std::filesystem::path &path);

/// Joins the steps' outputs along their batch dimension. Of an output that has
/// none, the last step's is kept.
class OutputWriter {
public:
  OutputWriter(Backend &backend, const format::Place &place, int64_t steps,
               const std::filesystem::path &path);

  /// Batches count from 0.
  void write(const Arena &arena, int64_t batch);
  void commit() { writer.commit(); }

private:
  format::Place place;
  int64_t steps;
  format::TensorViews tensors;
  SharedWriter writer;
};

/// Throws `InputError` if some elements of a weight are in no parameter, so
/// that a saved model would have holes.
void checkSavable(const format::Manifest &manifest);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_RESULTS_H
