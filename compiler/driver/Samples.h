// Draws the weights and inputs that `kerf verify` is not given. They are chosen
// to expose a wrong cut, not to train.

#ifndef KERF_COMPILER_DRIVER_SAMPLES_H
#define KERF_COMPILER_DRIVER_SAMPLES_H

#include "runtime/format/Manifest.h"

#include <filesystem>

namespace kerf::driver {

/// About as their initialisers say, but constants get noise too: a bias of
/// zeros that is added on every device, rather than once, would change nothing.
void drawWeights(const format::Manifest &manifest, uint64_t seed,
                 const std::filesystem::path &path);

/// One batch within the inputs' limits. Some labels are ignored and some of a
/// mask is zero, so rows differ in how much they count.
void drawInputs(const format::Manifest &manifest, uint64_t seed,
                const std::filesystem::path &path);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_SAMPLES_H
