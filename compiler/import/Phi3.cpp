#include "compiler/import/Families.h"
#include "compiler/import/LlamaParts.h"

namespace kerf::import {

/// Llama with fused projections, which may rotate just a part of each head.
Decoder describePhi3(Config &config) {
  config.expectArchitecture({"Phi3ForCausalLM"});
  config.assume(R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
                    "original_max_position_embeddings": 4096,
                    "pad_token_id": 32000})");
  // Published files name the code that transformers has since taken in, and
  // settings that it does not use.
  config.ignore({"auto_map", "embd_pdrop", "full_attn_mod"});

  Decoder model = readLlamaFrame(config);
  model.windows.assign(model.layers,
                       config.integer("sliding_window", 1, INT32_MAX, 0));
  Scores scores = readGroupedHeads(
      config, model, {.share = 1, .longRopeAliases = {"su", "yarn"}});
  std::string activation = readGatedMlp(config, model).activation;
  double dropout = config.dropoutRate("resid_pdrop", 0);
  Linear linear{.deviation = model.deviation};

  auto attention = [=](Layer &layer, const Tensor &x) {
    Words parts = {"kgd", "kd", "kd"};
    auto project = [&](size_t i) {
      return layer.linear("self_attn.qkv_proj", x, parts[i],
                          linear.fused(parts, i));
    };
    Tensor q = project(0), k = project(1), v = project(2);
    q = layer.rotate(q);
    Tensor y = layer.attention(q, layer.rotate(k), v, scores);
    return layer.graph.dropout(layer.linear("self_attn.o_proj", y, "h", linear),
                               dropout);
  };
  auto mlp = [=](Layer &layer, const Tensor &x) {
    GraphBuilder &graph = layer.graph;
    auto project = [&](size_t i) {
      return layer.linear("mlp.gate_up_proj", x, "f",
                          linear.fused({"f", "f"}, i));
    };
    Tensor gate = graph.map(activation, {project(0)});
    Tensor y = graph.mul(gate, project(1));
    return graph.dropout(layer.linear("mlp.down_proj", y, "h", linear),
                         dropout);
  };
  model.layer = preNormLayer(attention, mlp);
  return model;
}

} // namespace kerf::import
