#include "compiler/import/Experts.h"
#include "compiler/import/Families.h"

namespace kerf::import {

/// Mistral with a mixture of experts for each MLP.
Decoder describeMixtral(Config &config) {
  config.expectArchitecture({"MixtralForCausalLM"});
  config.assume(R"({"num_key_value_heads": 8, "num_experts_per_tok": 2,
                    "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                    "rope_theta": 1e6})");
  Decoder model = readLlamaFrame(config);
  readWindows(config, model, [](int64_t) { return true; });
  Sublayer attention =
      groupedAttention(model, {readGroupedHeads(config, model)});
  Mixture mixture =
      readMixture(config, model, "num_experts", 8, "intermediate_size");
  mixture.module = "block_sparse_moe";
  mixture.gate = "w1";
  mixture.down = "w2";
  mixture.up = "w3";
  model.layer = preNormLayer(attention, routedMlp(model, mixture));
  return model;
}

} // namespace kerf::import
