// A flat file of token ids, cut into the rows of a language model's batches.

#ifndef KERF_RUNTIME_TOKENS_H
#define KERF_RUNTIME_TOKENS_H

#include "runtime/Inputs.h"

namespace kerf::runtime {

/// Null if the model is no language model.
const format::Input *findTokenInput(const format::Manifest &manifest);

struct Tokens {
  /// Its `input_ids`, and any `labels`, are the file's whole rows.
  Inputs inputs;
  /// Tells the file from most others without reading it all.
  std::string fingerprint;
};

/// Maps a `.npy` file, or else one of plain integers of `rawType`, and checks
/// the ids at its start. Throws `InputError`; `flag` is for messages.
Tokens openTokens(const std::string &flag, const std::filesystem::path &path,
                  const std::string &rawType, const format::Manifest &manifest);

/// The row that a run takes after `position` others. Each epoch takes every
/// row once, in an order of its own, and no list of them is kept.
int64_t shuffledRow(int64_t position, int64_t rows, uint64_t seed);

/// All ranks call it together, and all throw `InputError` if the batch has an
/// id that the model does not take.
void checkIds(Backend &backend, const format::Place &place, const Batch &batch);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_TOKENS_H
