#include "compiler/import/Experts.h"
#include "compiler/import/Families.h"

#include <algorithm>

namespace kerf::import {

/// Qwen3 with a mixture of experts in some or all of its layers.
Decoder describeQwen3Moe(Config &config) {
  config.expectArchitecture({"Qwen3MoeForCausalLM"});
  config.assume(R"({"num_key_value_heads": 4, "num_experts_per_tok": 8,
                    "intermediate_size": 6144, "moe_intermediate_size": 768,
                    "max_position_embeddings": 32768, "sliding_window": 4096})");
  Decoder model = readLlamaFrame(config);
  // Unlike Qwen3's, its window is in every layer or in none.
  bool slides = config.flag("use_sliding_window", false);
  readWindows(config, model, [&](int64_t) { return slides; });
  config.ignore({"max_window_layers"});

  bool hasBias = config.flag("attention_bias", false);
  Sublayer attention =
      groupedAttention(model, {.scores = readGroupedHeads(config, model),
                               .hasInputBias = hasBias,
                               .hasOutputBias = hasBias,
                               .hasHeadNorms = true});
  Mixture mixture =
      readMixture(config, model, "num_experts", 128, "moe_intermediate_size");
  mixture.isNormalised = config.flag("norm_topk_prob", false);

  int64_t step = config.size("decoder_sparse_step", 1);
  std::vector<int64_t> dense;
  if (config.has("mlp_only_layers"))
    dense = config.integers("mlp_only_layers");
  for (int64_t i = 0; i < model.layers; ++i)
    model.kinds.push_back((i + 1) % step == 0 && !std::ranges::count(dense, i));
  model.layer = preNormLayer(
      attention, denseOrSparse(gatedMlp(model, readGatedMlp(config, model)),
                               routedMlp(model, mixture)));
  return model;
}

} // namespace kerf::import
