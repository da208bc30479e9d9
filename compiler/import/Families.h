// The families of models that a `config.json` can describe. To add one, write
// its description and list it here.

#ifndef KERF_COMPILER_IMPORT_FAMILIES_H
#define KERF_COMPILER_IMPORT_FAMILIES_H

#include "compiler/import/Config.h"
#include "compiler/import/Decoder.h"

#include <array>

namespace kerf::import {

Decoder describeDeepSeekV3(Config &config);
Decoder describeGemma2(Config &config);
Decoder describeGpt2(Config &config);
Decoder describeGptNeoX(Config &config);
Decoder describeLlama(Config &config);
Decoder describeMistral(Config &config);
Decoder describeMixtral(Config &config);
Decoder describeOpt(Config &config);
Decoder describePhi3(Config &config);
Decoder describeQwen2(Config &config);
Decoder describeQwen3(Config &config);
Decoder describeQwen3Moe(Config &config);

struct Family {
  const char *modelType;
  Decoder (*describe)(Config &);
};

inline constexpr auto kFamilies = std::to_array<Family>({
    {"deepseek_v3", describeDeepSeekV3},
    {"gemma2", describeGemma2},
    {"gpt2", describeGpt2},
    {"gpt_neox", describeGptNeoX},
    {"llama", describeLlama},
    {"mistral", describeMistral},
    {"mixtral", describeMixtral},
    {"opt", describeOpt},
    {"phi3", describePhi3},
    {"qwen2", describeQwen2},
    {"qwen3", describeQwen3},
    {"qwen3_moe", describeQwen3Moe},
});

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_FAMILIES_H
