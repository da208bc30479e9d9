#include "compiler/import/Families.h"
#include "compiler/import/LlamaParts.h"

#include <cmath>

namespace kerf::import {

/// Llama with a norm after each sublayer too, soft caps on scores and logits,
/// and a window in every other layer.
Decoder describeGemma2(Config &config) {
  config.expectArchitecture({"Gemma2ForCausalLM"});
  config.assume(R"({"num_key_value_heads": 4, "head_dim": 256,
                    "hidden_activation": "gelu_pytorch_tanh",
                    "max_position_embeddings": 8192, "sliding_window": 4096,
                    "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
                    "tie_word_embeddings": true, "pad_token_id": 0})");
  // Published files have these copies of other keys, which nothing reads.
  config.ignore({"hidden_act", "sliding_window_size"});

  Decoder model = readLlamaFrame(config);
  model.norm.gain = Norm::Gain::OnePlusWeight;
  model.logitSoftcap = config.number("final_logit_softcapping", 1e-6, 1e6, 0);
  readWindows(config, model, [](int64_t i) { return i % 2 == 0; });

  GroupedAttention heads{readGroupedHeads(config, model)};
  heads.scores.scale =
      1 / std::sqrt(config.number("query_pre_attn_scalar", 1e-6, 1e15, 256));
  heads.scores.softcap = config.number("attn_logit_softcapping", 1e-6, 1e6, 0);
  heads.hasInputBias = heads.hasOutputBias =
      config.flag("attention_bias", false);
  Sublayer attention = groupedAttention(model, heads);
  Sublayer mlp =
      gatedMlp(model, readGatedMlp(config, model, "hidden_activation"));

  model.prologue = [scale = std::sqrt(model.sizes.at('h'))](Layer &layer,
                                                            const Tensor &x) {
    return layer.graph.scale(x, scale);
  };
  model.layer = [=](Layer &layer, Tensor x) {
    Tensor y = attention(layer, layer.norm("input_layernorm", x));
    x = layer.graph.add(x, layer.norm("post_attention_layernorm", y));
    y = mlp(layer, layer.norm("pre_feedforward_layernorm", x));
    return layer.graph.add(x, layer.norm("post_feedforward_layernorm", y));
  };
  return model;
}

} // namespace kerf::import
