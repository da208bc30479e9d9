// The families of models that a `config.json` can describe. To add one, write
// its description and list it here.

#ifndef KERF_COMPILER_IMPORT_FAMILIES_H
#define KERF_COMPILER_IMPORT_FAMILIES_H

#include "compiler/import/Config.h"
#include "compiler/import/Decoder.h"

#include <array>

namespace kerf::import {

Decoder describeGpt2(Config &config);
Decoder describeLlama(Config &config);

struct Family {
  const char *modelType;
  Decoder (*describe)(Config &);
};

inline constexpr auto kFamilies = std::to_array<Family>({
    {"gpt2", describeGpt2},
    {"llama", describeLlama},
});

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_FAMILIES_H
