// What the optimizer keeps beside the parameters: its moments, and the flags
// that say how to treat each row of a bucket.

#ifndef KERF_RUNTIME_OPTIMIZERSTATE_H
#define KERF_RUNTIME_OPTIMIZERSTATE_H

#include "runtime/Arena.h"
#include "runtime/format/Placement.h"

namespace kerf::runtime {

/// A model whose weights are the state of `manifest`, under names such as
/// `norm.weight.exp_avg`. So state is saved and loaded as weights are, whole
/// and without padding, whatever the layout.
format::Manifest stateAsWeights(const format::Manifest &manifest);

/// Each element of a parameter is counted by the one rank that would save it.
void flagCountedRows(const format::Place &place, const Arena &arena);

/// A *vector* is a weight that files hold with fewer than two dimensions.
void flagDecayedRows(const format::Place &place, const Arena &arena,
                     bool decaysVectors);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_OPTIMIZERSTATE_H
