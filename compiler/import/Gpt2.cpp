#include "compiler/import/Families.h"

#include <cmath>

namespace kerf::import {

Decoder describeGpt2(Config &config) {
  config.expectArchitecture({"GPT2LMHeadModel"});
  config.expectFlag("scale_attn_by_inverse_layer_idx", false);
  config.expectFlag("add_cross_attention", false);
  // Attention's scores are always in f32, and a summary belongs to other heads.
  config.ignore({"reorder_and_upcast_attn", "summary_activation",
                 "summary_first_dropout"});

  std::string hiddenKey = config.spelling("n_embd", "hidden_size");
  std::string headsKey = config.spelling("n_head", "num_attention_heads");
  int64_t hidden = config.size(hiddenKey), heads = config.size(headsKey);
  config.expectMultiple(hiddenKey, headsKey);
  int64_t headSize = hidden / heads;

  Decoder model;
  model.layers = config.integer(config.spelling("n_layer", "num_hidden_layers"),
                                1, kMostLayers);
  model.contextLength = config.size(
      config.spelling("n_positions", "max_position_embeddings"), 1024);
  model.sizes = {{'v', config.size("vocab_size")},
                 {'p', model.contextLength},
                 {'h', hidden},
                 {'f', config.size("n_inner", 4 * hidden)},
                 {'k', heads},
                 {'d', headSize}};
  model.names = {.base = "transformer.", .embedding = "wte", .layers = "h"};
  model.norm = {Norm::Kind::Layer,
                config.number("layer_norm_epsilon", 0, 1, 1e-5)};
  model.isTied = config.flag("tie_word_embeddings", true);
  model.deviation = config.number("initializer_range", 0, 1, 0.02);

  std::string activation = config.activation("activation_function", "gelu_new");
  Scores scores{.dropout = config.dropoutRate("attn_pdrop", 0.1)};
  if (config.flag("scale_attn_weights", true))
    scores.scale = 1 / std::sqrt(headSize);
  double embeddingDropout = config.dropoutRate("embd_pdrop", 0.1);
  double dropout = config.dropoutRate("resid_pdrop", 0.1);
  Linear inward{
      .inputsFirst = true, .hasBias = true, .deviation = model.deviation};
  // What adds to the residual stream starts smaller in a deeper model.
  Linear outward = inward;
  outward.deviation /= std::sqrt(2 * model.layers);

  model.prologue = [=](Layer &layer, const Tensor &x) {
    GraphBuilder &graph = layer.graph;
    Tensor places = layer.positions("wpe", graph.iota('s'), inward.deviation);
    return graph.dropout(graph.add(x, places), embeddingDropout);
  };
  model.layer = [=](Layer &layer, Tensor x) {
    GraphBuilder &graph = layer.graph;
    Tensor y = layer.norm("ln_1", x);
    auto project = [&](size_t i) {
      return layer.linear("attn.c_attn", y, "kd",
                          inward.fused({"kd", "kd", "kd"}, i));
    };
    Tensor q = project(0), k = project(1), v = project(2);
    y = layer.attention(q, k, v, scores);
    y = layer.linear("attn.c_proj", y, "h", outward);
    x = graph.add(x, graph.dropout(y, dropout));

    y = layer.norm("ln_2", x);
    y = graph.map(activation, {layer.linear("mlp.c_fc", y, "f", inward)});
    y = layer.linear("mlp.c_proj", y, "h", outward);
    return graph.add(x, graph.dropout(y, dropout));
  };
  model.epilogue = finalNorm("ln_f");
  return model;
}

} // namespace kerf::import
