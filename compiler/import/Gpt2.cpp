#include "compiler/import/Families.h"

#include <cmath>

namespace kerf::import {

Decoder describeGpt2(Config &config) {
  config.expectArchitecture({"GPT2LMHeadModel"});
  config.expectFlag("scale_attn_by_inverse_layer_idx", false);
  config.expectFlag("add_cross_attention", false);
  config.readDropout({"attn_pdrop", "embd_pdrop", "resid_pdrop"}, 0.1);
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
  model.names = {.base = "transformer.",
                 .embedding = "wte",
                 .layers = "h",
                 .finalNorm = "ln_f",
                 .positions = "wpe"};
  model.norm = {Norm::Kind::Layer,
                config.number("layer_norm_epsilon", 0, 1, 1e-5)};
  model.isTied = config.flag("tie_word_embeddings", true);
  model.deviation = config.number("initializer_range", 0, 1, 0.02);

  std::string activation = config.activation("activation_function", "gelu_new");
  double scale =
      config.flag("scale_attn_weights", true) ? 1 / std::sqrt(headSize) : 1;
  Linear inward{
      .inputsFirst = true, .hasBias = true, .deviation = model.deviation};
  // What adds to the residual stream starts smaller in a deeper model.
  Linear outward = inward;
  outward.deviation /= std::sqrt(2 * model.layers);

  model.layer = [=](Layer &layer, Tensor x) {
    GraphBuilder &graph = layer.graph;
    Tensor y = layer.norm("ln_1", x);
    Tensor q = layer.linear("attn.c_attn", y, "kd", inward.fused(0, 3));
    Tensor k = layer.linear("attn.c_attn", y, "kd", inward.fused(1, 3));
    Tensor v = layer.linear("attn.c_attn", y, "kd", inward.fused(2, 3));
    y = layer.attention(q, k, v, scale);
    x = graph.add(x, layer.linear("attn.c_proj", y, "h", outward));

    y = layer.norm("ln_2", x);
    y = graph.map(activation, {layer.linear("mlp.c_fc", y, "f", inward)});
    return graph.add(x, layer.linear("mlp.c_proj", y, "h", outward));
  };
  return model;
}

} // namespace kerf::import
