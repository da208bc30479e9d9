#include "compiler/import/LlamaParts.h"

#include <cmath>

namespace kerf::import {

Decoder readLlamaFrame(Config &config) {
  Decoder model;
  model.sizes = {{'v', config.size("vocab_size")},
                 {'h', config.size("hidden_size")}};
  model.layers = config.integer("num_hidden_layers", 1, kMostLayers);
  model.contextLength = config.size("max_position_embeddings", 2048);
  model.names = {
      .base = "model.", .embedding = "embed_tokens", .layers = "layers"};
  model.norm = {Norm::Kind::Rms, config.number("rms_norm_eps", 0, 1, 1e-6)};
  model.isTied = config.flag("tie_word_embeddings", false);
  model.deviation = config.number("initializer_range", 0, 1, 0.02);
  model.paddingToken = config.paddingToken();
  model.epilogue = finalNorm("norm");
  return model;
}

Scores readGroupedHeads(Config &config, Decoder &model,
                        const RopeDialect &dialect) {
  int64_t heads = config.size("num_attention_heads");
  int64_t keyHeads = config.size("num_key_value_heads", heads);
  config.expectMultiple("num_attention_heads", "num_key_value_heads");
  bool hasSize = config.has("head_dim");
  if (!hasSize)
    config.expectMultiple("hidden_size", "num_attention_heads");
  int64_t size = config.integer("head_dim", 1, kMostSize / heads,
                                model.sizes.at('h') / heads);
  model.sizes.insert({{'k', keyHeads}, {'g', heads / keyHeads}, {'d', size}});
  readRope(config, model, 'd', hasSize ? "head_dim" : "hidden_size", dialect);
  return {.scale = 1 / std::sqrt(size),
          .dropout = config.dropoutRate("attention_dropout", 0)};
}

void readWindows(Config &config, Decoder &model,
                 const std::function<bool(int64_t)> &slides) {
  Words types = config.texts("layer_types");
  if (config.has("layer_types") && std::ssize(types) != model.layers)
    config.refuse("layer_types", ", but needs one entry for each of the " +
                                     std::to_string(model.layers) + " layers");
  for (int64_t i = 0; i < model.layers; ++i) {
    bool isSliding = types.empty() ? slides(i) && config.has("sliding_window")
                                   : types[i] == "sliding_attention";
    if (!types.empty() && !isSliding && types[i] != "full_attention")
      config.refuse("layer_types", ", which is not supported; Kerf supports "
                                   "full_attention or sliding_attention");
    model.windows.push_back(
        isSliding ? config.integer("sliding_window", 1, INT32_MAX) : 0);
  }
  config.ignore({"sliding_window"});
}

Sublayer groupedAttention(const Decoder &model,
                          const GroupedAttention &options) {
  Linear inward{.hasBias = options.hasInputBias, .deviation = model.deviation};
  Linear outward{.hasBias = options.hasOutputBias,
                 .deviation = model.deviation};
  return [=](Layer &layer, const Tensor &x) {
    Tensor q = layer.linear("self_attn.q_proj", x, "kgd", inward);
    Tensor k = layer.linear("self_attn.k_proj", x, "kd", inward);
    Tensor v = layer.linear("self_attn.v_proj", x, "kd", inward);
    if (options.hasHeadNorms) {
      q = layer.norm("self_attn.q_norm", q);
      k = layer.norm("self_attn.k_norm", k);
    }
    q = layer.rotate(q);
    Tensor y = layer.attention(q, layer.rotate(k), v, options.scores);
    return layer.linear("self_attn.o_proj", y, "h", outward);
  };
}

GatedMlp readGatedMlp(Config &config, Decoder &model,
                      const std::string &activationKey) {
  model.sizes['f'] = config.size("intermediate_size");
  return {config.activation(activationKey, "silu")};
}

Sublayer gatedMlp(const Decoder &model, const GatedMlp &options) {
  Linear linear{.hasBias = options.hasBias, .deviation = model.deviation};
  return [=](Layer &layer, const Tensor &x) {
    GraphBuilder &graph = layer.graph;
    const std::string &name = options.module;
    std::string inner(1, options.index);
    Tensor gate =
        graph.map(options.activation,
                  {layer.linear(name + ".gate_proj", x, inner, linear)});
    Tensor y =
        graph.mul(gate, layer.linear(name + ".up_proj", x, inner, linear));
    return layer.linear(name + ".down_proj", y, "h", linear);
  };
}

Sublayer preNormLayer(const Sublayer &attention, const Sublayer &feedForward) {
  return [=](Layer &layer, const Tensor &x) {
    GraphBuilder &graph = layer.graph;
    Tensor y = graph.add(x, attention(layer, layer.norm("input_layernorm", x)));
    return graph.add(
        y, feedForward(layer, layer.norm("post_attention_layernorm", y)));
  };
}

} // namespace kerf::import
