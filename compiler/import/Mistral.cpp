#include "compiler/import/Families.h"
#include "compiler/import/LlamaParts.h"

namespace kerf::import {

/// Llama with a sliding window.
Decoder describeMistral(Config &config) {
  config.expectArchitecture({"MistralForCausalLM"});
  config.assume(R"({"num_key_value_heads": 8, "sliding_window": 4096,
                    "max_position_embeddings": 131072})");
  Decoder model = readLlamaFrame(config);
  readWindows(config, model, [](int64_t) { return true; });
  Sublayer attention =
      groupedAttention(model, {readGroupedHeads(config, model)});
  model.layer =
      preNormLayer(attention, gatedMlp(model, readGatedMlp(config, model)));
  return model;
}

} // namespace kerf::import
