// Its own indices are q and l for the latent queries and keys; n, r and j for a
// head's plain, rotated and value sizes; G groups of m experts, of which u are
// kept, by their best t; and y for the shared experts' inner size.

#include "compiler/import/Experts.h"
#include "compiler/import/Families.h"

#include <cmath>
#include <limits>

namespace kerf::import {

/// Keys and values come from one short vector for each token, and so may the
/// queries. Only the end of a head is rotated, and all keys share that end.
static Sublayer readLatentAttention(Config &config, Decoder &model) {
  int64_t heads = config.size("num_attention_heads");
  if (config.size("num_key_value_heads", heads) != heads)
    config.refuse("num_key_value_heads",
                  ", but latent attention needs one for each of the " +
                      std::to_string(heads) + " heads");
  auto headSize = [&](const char *key) {
    return config.integer(key, 1, kMostSize / heads);
  };
  int64_t plain = headSize("qk_nope_head_dim"),
          rotated = headSize("qk_rope_head_dim");
  model.sizes.insert({{'k', heads},
                      {'n', plain},
                      {'r', rotated},
                      {'d', plain + rotated},
                      {'j', headSize("v_head_dim")},
                      {'l', config.size("kv_lora_rank")}});
  bool hasLatentQueries = config.has("q_lora_rank");
  if (hasLatentQueries)
    model.sizes['q'] = config.size("q_lora_rank");
  // transformers computes these two from the others.
  config.ignore({"head_dim", "qk_head_dim"});

  readRope(config, model, 'r', "qk_rope_head_dim");
  Scores scores{.scale = 1 / std::sqrt(plain + rotated),
                .dropout = config.dropoutRate("attention_dropout", 0)};
  if (std::optional<Rope> &rope = model.rope) {
    rope->isInterleaved = config.flag("rope_interleave", true);
    scores.scale *= rope->scoreFactor;
  }

  Linear inner{.deviation = model.deviation};
  Linear outer{.hasBias = config.flag("attention_bias", false),
               .deviation = model.deviation};
  return [=](Layer &layer, const Tensor &x) {
    GraphBuilder &graph = layer.graph;
    auto linear = [&](const std::string &name, const Tensor &input,
                      const char *outputs, const Linear &form) {
      return layer.linear("self_attn." + name, input, outputs, form);
    };
    // Their epsilon is not the config's.
    auto norm = [&](const std::string &name, const Tensor &input) {
      return layer.norm("self_attn." + name, input, {Norm::Kind::Rms, 1e-6});
    };
    Tensor from = hasLatentQueries
                      ? norm("q_a_layernorm", linear("q_a_proj", x, "q", outer))
                      : x;
    const char *name = hasLatentQueries ? "q_b_proj" : "q_proj";
    Tensor qPlain = linear(name, from, "kn", inner.fused({"n", "r"}, 0));
    Tensor qEnd = linear(name, from, "kr", inner.fused({"n", "r"}, 1));
    Tensor q = graph.concatenate(qPlain, layer.rotate(qEnd), 'd');

    name = "kv_a_proj_with_mqa";
    Tensor latent = norm("kv_a_layernorm",
                         linear(name, x, "l", outer.fused({"l", "r"}, 0)));
    Tensor kEnd = linear(name, x, "r", outer.fused({"l", "r"}, 1));
    Tensor kPlain =
        linear("kv_b_proj", latent, "kn", inner.fused({"n", "j"}, 0));
    Tensor k = graph.concatenate(kPlain, layer.rotate(kEnd), 'd');
    Tensor v = linear("kv_b_proj", latent, "kj", inner.fused({"n", "j"}, 1));
    return linear("o_proj", layer.attention(q, k, v, scores), "h", outer);
  };
}

/// A bias that is not trained steers the choice, which is limited to the groups
/// of experts whose best two score highest.
static Sublayer readSteering(Config &config, Decoder &model) {
  int64_t experts = model.sizes.at('e'), groups = config.size("n_group");
  if (experts % groups != 0 || experts / groups < 2)
    config.refuse("n_group", ", but must cut the " + std::to_string(experts) +
                                 " experts into equal groups of two or more");
  int64_t members = experts / groups;
  int64_t kept = config.integer("topk_group",
                                ceilDiv(model.sizes.at('c'), members), groups);
  model.sizes.insert({{'G', groups}, {'m', members}, {'u', kept}, {'t', 2}});
  return [=](Layer &layer, const Tensor &scores) {
    GraphBuilder &graph = layer.graph;
    Parameter bias{layer.prefix + "mlp.gate.e_score_correction_bias",
                   {"e"},
                   Initializer::constant(0)};
    bias.isBuffer = true;
    Tensor biased = graph.add(scores, graph.parameter(bias));
    if (kept == groups)
      return biased;
    Tensor grouped = graph.reshape(biased, "bsGm");
    Tensor merits =
        graph.sum(graph.pick(grouped, graph.topK(grouped, 't')), "bsG");
    Tensor isKept = graph.sum(
        graph.toFloat(graph.equal(graph.topK(merits, 'u'), graph.iota('G'))),
        "bsG");
    Tensor never = graph.number(-std::numeric_limits<double>::infinity());
    return graph.reshape(
        graph.select(graph.equal(isKept, graph.number(0)), never, grouped),
        "bse");
  };
}

Decoder describeDeepSeekV3(Config &config) {
  config.expectArchitecture({"DeepseekV3ForCausalLM"});
  config.assume(R"({"q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128,
                    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
                    "intermediate_size": 18432, "moe_intermediate_size": 2048,
                    "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
                    "norm_topk_prob": true, "max_position_embeddings": 4096})");
  // Keys of the checkpoint's own code. transformers has just these values, no
  // loss on the router, and no layer that predicts further tokens.
  config.choice("scoring_func", {"sigmoid"}, "sigmoid");
  config.choice("topk_method", {"noaux_tc"}, "noaux_tc");
  config.integer("moe_layer_freq", 1, 1, 1);
  config.ignore({"auto_map", "aux_loss_alpha", "ep_size", "num_mtp_layers",
                 "num_nextn_predict_layers", "seq_aux"});

  Decoder model = readLlamaFrame(config);
  Sublayer attention = readLatentAttention(config, model);
  Mixture mixture = readMixture(config, model, "n_routed_experts", 256,
                                "moe_intermediate_size");
  mixture.score = [](Layer &layer, const Tensor &logits) {
    return layer.graph.map("sigmoid", {logits});
  };
  mixture.steer = readSteering(config, model);
  mixture.isNormalised = config.flag("norm_topk_prob", false);
  mixture.scale = config.number("routed_scaling_factor", 0, 1e6, 2.5);
  Sublayer sparse = routedMlp(model, mixture);

  int64_t size = model.sizes.at('x');
  if (int64_t count =
          config.integer("n_shared_experts", 0, kMostSize / size, 1)) {
    model.sizes['y'] = count * size;
    Sublayer shared =
        gatedMlp(model, {mixture.activation, false, "mlp.shared_experts", 'y'});
    sparse = [routed = sparse, shared](Layer &layer, const Tensor &x) {
      Tensor y = routed(layer, x);
      return layer.graph.add(y, shared(layer, x));
    };
  }
  int64_t dense = config.integer("first_k_dense_replace", 0, kMostLayers, 3);
  for (int64_t i = 0; i < model.layers; ++i)
    model.kinds.push_back(i >= dense);
  model.layer = preNormLayer(
      attention,
      denseOrSparse(gatedMlp(model, readGatedMlp(config, model)), sparse));
  return model;
}

} // namespace kerf::import
