#include "compiler/import/Families.h"
#include "compiler/import/LlamaParts.h"

#include <algorithm>

namespace kerf::import {

/// The window is off unless a switch says so, and then spares the first layers.
static void readQwenWindows(Config &config, Decoder &model) {
  bool isOn = config.flag("use_sliding_window", false);
  int64_t first = config.integer("max_window_layers", 0, kMostLayers, 28);
  readWindows(config, model, [&](int64_t i) { return isOn && i >= first; });
  if (!isOn && std::ranges::max(model.windows) > 0)
    config.refuse("layer_types", ", but \"use_sliding_window\" is off");
}

static Decoder describeQwen(Config &config, GroupedAttention attention) {
  config.assume(R"({"num_key_value_heads": 32, "sliding_window": 4096,
                    "max_position_embeddings": 32768})");
  Decoder model = readLlamaFrame(config);
  readQwenWindows(config, model);
  attention.scores = readGroupedHeads(config, model);
  GatedMlp mlp = readGatedMlp(config, model);
  model.layer =
      preNormLayer(groupedAttention(model, attention), gatedMlp(model, mlp));
  return model;
}

/// Llama with biases on queries, keys and values.
Decoder describeQwen2(Config &config) {
  config.expectArchitecture({"Qwen2ForCausalLM"});
  return describeQwen(config, {.hasInputBias = true});
}

/// Llama with norms on queries and keys.
Decoder describeQwen3(Config &config) {
  config.expectArchitecture({"Qwen3ForCausalLM"});
  config.assume(R"({"head_dim": 128})");
  bool hasBias = config.flag("attention_bias", false);
  return describeQwen(config, {.hasInputBias = hasBias,
                               .hasOutputBias = hasBias,
                               .hasHeadNorms = true});
}

} // namespace kerf::import
