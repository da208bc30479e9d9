// The frequencies of rotary position embeddings.

#ifndef KERF_COMPILER_IMPORT_ROPE_H
#define KERF_COMPILER_IMPORT_ROPE_H

#include "compiler/import/Config.h"

namespace kerf::import {

/// The angle by which each element of a head turns from one position to the
/// next. The two halves of a head have the same frequencies.
std::vector<float> readRopeFrequencies(Config &config, int64_t headSize,
                                       int64_t contextLength);

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_ROPE_H
