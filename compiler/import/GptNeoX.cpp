#include "compiler/import/Families.h"
#include "compiler/import/Rope.h"

#include <cmath>

namespace kerf::import {

Decoder describeGptNeoX(Config &config) {
  config.expectArchitecture({"GPTNeoXForCausalLM"});
  // It belongs to another head.
  config.ignore({"classifier_dropout"});
  int64_t hidden = config.size("hidden_size"),
          heads = config.size("num_attention_heads");
  config.expectMultiple("hidden_size", "num_attention_heads");
  int64_t headSize = hidden / heads;

  Decoder model;
  model.layers = config.integer("num_hidden_layers", 1, kMostLayers);
  model.contextLength = config.size("max_position_embeddings", 2048);
  model.sizes = {{'v', config.size("vocab_size")},
                 {'h', hidden},
                 {'f', config.size("intermediate_size")},
                 {'k', heads},
                 {'d', headSize}};
  model.names = {.base = "gpt_neox.",
                 .embedding = "embed_in",
                 .layers = "layers",
                 .head = "embed_out"};
  model.norm = {Norm::Kind::Layer, config.number("layer_norm_eps", 0, 1, 1e-5)};
  model.isTied = config.flag("tie_word_embeddings", false);
  model.deviation = config.number("initializer_range", 0, 1, 0.02);
  readRope(config, model, 'd', "hidden_size",
           {.share = 0.25,
            .thetaAlias = "rotary_emb_base",
            .shareAlias = "rotary_pct"});

  std::string activation = config.activation("hidden_act", "gelu");
  bool isParallel = config.flag("use_parallel_residual", true);
  double dropout = config.dropoutRate("hidden_dropout", 0);
  Scores scores{.scale = 1 / std::sqrt(headSize),
                .dropout = config.dropoutRate("attention_dropout", 0)};
  Linear attention{.hasBias = config.flag("attention_bias", true),
                   .deviation = model.deviation};
  Linear mlp{.hasBias = true, .deviation = model.deviation};

  model.prologue = [=](Layer &layer, const Tensor &x) {
    return layer.graph.dropout(x, dropout);
  };
  // Each branch up to its last projection.
  auto attend = [=](Layer &layer, const Tensor &x) {
    Tensor y = layer.norm("input_layernorm", x);
    // Each head's queries, keys and values lie together.
    auto project = [&](size_t i) {
      return layer.linear("attention.query_key_value", y, "kd",
                          attention.fused({"d", "d", "d"}, i));
    };
    Tensor q = project(0), k = project(1), v = project(2);
    q = layer.rotate(q);
    return layer.attention(q, layer.rotate(k), v, scores);
  };
  auto widen = [=](Layer &layer, const Tensor &x) {
    Tensor y = layer.norm("post_attention_layernorm", x);
    return layer.graph.map(activation,
                           {layer.linear("mlp.dense_h_to_4h", y, "f", mlp)});
  };
  model.layer = [=](Layer &layer, const Tensor &x) {
    GraphBuilder &graph = layer.graph;
    std::string dense = "attention.dense", narrow = "mlp.dense_4h_to_h";
    Tensor a = layer.product(dense, attend(layer, x), "h", attention);
    if (isParallel && dropout == 0) {
      // With the biases last, the two products need one all-reduce.
      Tensor y = graph.add(a, layer.product(narrow, widen(layer, x), "h", mlp));
      y = layer.addBias(narrow, layer.addBias(dense, y, attention), mlp);
      return graph.add(x, y);
    }
    a = graph.add(x,
                  graph.dropout(layer.addBias(dense, a, attention), dropout));
    Tensor y = layer.linear(narrow, widen(layer, isParallel ? x : a), "h", mlp);
    return graph.add(a, graph.dropout(y, dropout));
  };
  model.epilogue = finalNorm("final_layer_norm");
  return model;
}

} // namespace kerf::import
