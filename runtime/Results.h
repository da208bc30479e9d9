// The files that a run leaves: weights, gradients and outputs. All ranks call
// these together. Floating-point tensors are written as f32.

#ifndef KERF_RUNTIME_RESULTS_H
#define KERF_RUNTIME_RESULTS_H

#include "runtime/Arena.h"
#include "runtime/SharedWriter.h"

namespace kerf::runtime {

/// A view of a weight, and the stage whose buffer is written for it.
struct SavedView {
  int64_t stage;
  const format::Parameter &parameter;
  const format::Buffer &buffer;
};

/// A tied weight is in several stages, and the first of them writes it.
std::vector<SavedView> listSaved(const format::Manifest &manifest,
                                 bool gradients);

/// Fills a file with the weights, for the caller to commit.
std::unique_ptr<SharedWriter> writeWeights(Backend &backend,
                                           const format::Place &place,
                                           const Arena &arena,
                                           const std::filesystem::path &path,
                                           const format::Metadata &metadata);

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
