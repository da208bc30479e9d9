// Initial weights. An element is a function of the seed, its weight's name and
// its position, so a rank draws only its own and every layout gets the same.

#ifndef KERF_RUNTIME_INITIALIZER_H
#define KERF_RUNTIME_INITIALIZER_H

#include "runtime/format/Safetensors.h"

#include <string_view>

namespace kerf::runtime {

/// Identifies the stream of random numbers of one weight.
uint64_t streamKey(uint64_t seed, std::string_view name);

void drawElements(const format::Initializer &initializer, uint64_t key,
                  format::ElementRun run, float *target);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_INITIALIZER_H
