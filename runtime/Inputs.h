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
  /// Of each tensor that has a batch dimension.
  int64_t rows = 1;
};

/// Checks names, shapes, types and every element, and throws `InputError` at
/// the first fault. `path` is empty if the flag was not given.
Inputs openInputs(const std::filesystem::path &path,
                  const format::Manifest &manifest);

/// The same for tensors that are in memory, and outlive the result.
Inputs checkInputs(format::SafetensorsFile tensors,
                   const format::Manifest &manifest);

struct Batch {
  const Inputs &inputs;
  /// The row of `inputs` that stands in a row of the batch.
  std::function<int64_t(int64_t)> rowOf;
  /// In later rows, an input that has a value to be ignored gets that.
  int64_t countedRows = INT64_MAX;
};

/// From row `first` on, wrapping around.
Batch rowsInOrder(const Inputs &inputs, int64_t first);

/// 1 if no input has a batch dimension.
int64_t batchRows(const format::Manifest &manifest);
/// Whether the loss heeds `Batch::countedRows`.
bool canLeaveRowsOut(const format::Manifest &manifest);

/// Writes this rank's pieces of a batch, for all micro-batches.
void loadBatch(const format::Place &place, const Arena &arena,
               const Batch &batch);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_INPUTS_H
