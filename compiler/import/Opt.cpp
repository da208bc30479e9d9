#include "compiler/import/Families.h"

#include <cmath>

namespace kerf::import {

/// The first two rows of the table of positions are spare, and hidden tokens
/// take the second. They do not count towards the positions of later ones.
static Tensor positionRows(Layer &layer) {
  GraphBuilder &graph = layer.graph;
  if (!layer.mask)
    return graph.add(graph.iota('s'), graph.integer(2));
  Tensor seen = graph.mul(graph.cumulativeSum(*layer.mask, 's'), *layer.mask);
  return graph.add(seen, graph.integer(1));
}

Decoder describeOpt(Config &config) {
  config.expectArchitecture({"OPTForCausalLM"});
  config.assume(R"({"pad_token_id": 1})");
  config.expectFlag("learned_embeddings", true);
  // Published files have it, but transformers does not use it.
  config.ignore({"activation_dropout"});
  int64_t hidden = config.size("hidden_size"),
          heads = config.size("num_attention_heads");
  config.expectMultiple("hidden_size", "num_attention_heads");
  int64_t headSize = hidden / heads;

  Decoder model;
  model.layers = config.integer("num_hidden_layers", 1, kMostLayers);
  model.contextLength = config.size("max_position_embeddings", 2048);
  model.sizes = {{'v', config.size("vocab_size")},
                 {'p', model.contextLength + 2},
                 {'h', hidden},
                 {'f', config.size("ffn_dim")},
                 {'k', heads},
                 {'d', headSize}};
  int64_t width = config.size("word_embed_proj_dim", hidden);
  bool isProjected = width != hidden;
  if (isProjected)
    model.sizes['w'] = width;
  model.names = {.base = "model.",
                 .embedding = "decoder.embed_tokens",
                 .layers = "decoder.layers"};
  model.norm = {Norm::Kind::Layer, 1e-5};
  if (!config.flag("layer_norm_elementwise_affine", true))
    model.norm.gain = Norm::Gain::None;
  model.isTied = config.flag("tie_word_embeddings", true);
  model.deviation = config.number("init_std", 0, 1, 0.02);
  model.paddingToken = config.paddingToken();

  std::string activation = config.activation("activation_function", "relu");
  bool normsFirst = config.flag("do_layer_norm_before", true);
  bool hasFinalNorm =
      !config.flag("_remove_final_layer_norm", false) && normsFirst;
  double dropout = config.dropoutRate("dropout", 0.1);
  Scores scores{.scale = 1 / std::sqrt(headSize),
                .dropout = config.dropoutRate("attention_dropout", 0)};
  Linear plain{.deviation = model.deviation}, linear = plain;
  linear.hasBias = config.flag("enable_bias", true);

  model.prologue = [=](Layer &layer, Tensor x) {
    if (isProjected)
      x = layer.linear("decoder.project_in", x, "h", plain);
    return layer.graph.add(x, layer.positions("decoder.embed_positions",
                                              positionRows(layer),
                                              plain.deviation));
  };
  model.layer = [=](Layer &layer, const Tensor &input) {
    GraphBuilder &graph = layer.graph;
    auto residual = [&](const char *norm, const Tensor &x, auto branch) {
      Tensor y = branch(normsFirst ? layer.norm(norm, x) : x);
      y = graph.add(x, graph.dropout(y, dropout));
      return normsFirst ? y : layer.norm(norm, y);
    };
    Tensor attended =
        residual("self_attn_layer_norm", input, [&](const Tensor &x) {
          Tensor q = layer.linear("self_attn.q_proj", x, "kd", linear);
          Tensor k = layer.linear("self_attn.k_proj", x, "kd", linear);
          Tensor v = layer.linear("self_attn.v_proj", x, "kd", linear);
          return layer.linear("self_attn.out_proj",
                              layer.attention(q, k, v, scores), "h", linear);
        });
    return residual("final_layer_norm", attended, [&](const Tensor &x) {
      Tensor y = graph.map(activation, {layer.linear("fc1", x, "f", linear)});
      return layer.linear("fc2", y, "h", linear);
    });
  };
  model.epilogue = [=](Layer &layer, Tensor x) {
    if (hasFinalNorm)
      x = layer.norm("decoder.final_layer_norm", x);
    return isProjected ? layer.linear("decoder.project_out", x, "w", plain) : x;
  };
  return model;
}

} // namespace kerf::import
