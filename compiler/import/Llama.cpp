#include "compiler/import/Families.h"
#include "compiler/import/Rope.h"

#include <cmath>

namespace kerf::import {

static int64_t readHeadSize(Config &config, int64_t hidden, int64_t heads) {
  bool isGiven = config.has("head_dim");
  if (!isGiven)
    config.expectMultiple("hidden_size", "num_attention_heads");
  int64_t size =
      config.integer("head_dim", 1, kMostSize / heads, hidden / heads);
  if (size % 2 != 0)
    config.refuse(isGiven ? "head_dim" : "hidden_size",
                  ", but rotary embeddings need heads of an even size, not " +
                      std::to_string(size));
  return size;
}

Decoder describeLlama(Config &config) {
  config.expectArchitecture({"LlamaForCausalLM", "LLaMAForCausalLM"});
  config.readDropout({"attention_dropout"}, 0);

  int64_t vocabulary = config.size("vocab_size"),
          hidden = config.size("hidden_size");
  int64_t heads = config.size("num_attention_heads");
  int64_t keyHeads = config.size("num_key_value_heads", heads);
  config.expectMultiple("num_attention_heads", "num_key_value_heads");
  int64_t headSize = readHeadSize(config, hidden, heads);

  Decoder model;
  model.layers = config.integer("num_hidden_layers", 1, kMostLayers);
  model.contextLength = config.size("max_position_embeddings", 2048);
  model.sizes = {{'v', vocabulary},
                 {'h', hidden},
                 {'f', config.size("intermediate_size")},
                 {'k', keyHeads},
                 {'g', heads / keyHeads},
                 {'d', headSize}};
  model.names = {.base = "model.",
                 .embedding = "embed_tokens",
                 .layers = "layers",
                 .finalNorm = "norm"};
  model.norm = {Norm::Kind::Rms, config.number("rms_norm_eps", 0, 1, 1e-6)};
  model.isTied = config.flag("tie_word_embeddings", false);
  model.deviation = config.number("initializer_range", 0, 1, 0.02);
  model.ropeFrequencies =
      readRopeFrequencies(config, headSize, model.contextLength);
  // As in Python, a negative index counts from the end.
  if (config.has("pad_token_id"))
    model.paddingToken =
        (config.integer("pad_token_id", -vocabulary, vocabulary - 1) +
         vocabulary) %
        vocabulary;

  std::string activation = config.activation("hidden_act", "silu");
  Linear attention{.hasBias = config.flag("attention_bias", false),
                   .deviation = model.deviation};
  Linear mlp{.hasBias = config.flag("mlp_bias", false),
             .deviation = model.deviation};

  model.layer = [=](Layer &layer, Tensor x) {
    GraphBuilder &graph = layer.graph;
    Tensor y = layer.norm("input_layernorm", x);
    Tensor q = layer.linear("self_attn.q_proj", y, "kgd", attention);
    Tensor k = layer.linear("self_attn.k_proj", y, "kd", attention);
    Tensor v = layer.linear("self_attn.v_proj", y, "kd", attention);
    y = layer.attention(q, k, v, 1 / std::sqrt(headSize));
    x = graph.add(x, layer.linear("self_attn.o_proj", y, "h", attention));

    y = layer.norm("post_attention_layernorm", x);
    Tensor gate =
        graph.map(activation, {layer.linear("mlp.gate_proj", y, "f", mlp)});
    y = graph.mul(gate, layer.linear("mlp.up_proj", y, "f", mlp));
    return graph.add(x, layer.linear("mlp.down_proj", y, "h", mlp));
  };
  return model;
}

} // namespace kerf::import
