#include "compiler/import/Experts.h"

namespace kerf::import {

/// In all layers together. A plan names each one's tensors.
static constexpr int64_t kMostExperts = int64_t{1} << 20;

Mixture readMixture(Config &config, Decoder &model, const std::string &countKey,
                    int64_t usualCount, const std::string &sizeKey) {
  int64_t experts =
      config.integer(config.spelling(countKey, "num_local_experts"), 1,
                     kMostExperts / model.layers, usualCount);
  model.sizes.insert({{'e', experts},
                      {'c', config.integer("num_experts_per_tok", 1, experts)},
                      {'x', config.size(sizeKey)}});

  // Without this switch, transformers leaves the coefficient unused too.
  if (config.flag("output_router_logits", false))
    config.refuse("output_router_logits",
                  ", which adds the router's auxiliary loss "
                  "(\"router_aux_loss_coef\"); Kerf trains without one, so set "
                  "it to false");
  config.ignore({"router_aux_loss_coef"});
  if (config.number("router_jitter_noise", 0, 1, 0) > 0)
    config.refuse("router_jitter_noise",
                  ", but Kerf routes without noise; set it to 0");
  return {config.activation("hidden_act", "silu")};
}

Sublayer routedMlp(const Decoder &model, const Mixture &mixture) {
  double deviation = model.deviation;
  return [=](Layer &layer, const Tensor &x) {
    GraphBuilder &graph = layer.graph;
    Tensor scores =
        mixture.score(layer, layer.linear(mixture.module + ".gate", x, "e",
                                          {.deviation = deviation}));
    Tensor choices =
        graph.topK(mixture.steer ? mixture.steer(layer, scores) : scores, 'c');
    Tensor weights = graph.pick(scores, choices);
    if (mixture.isNormalised)
      weights = graph.map("div", {weights, graph.add(graph.sum(weights, "bs"),
                                                     graph.number(1e-20))});
    if (mixture.scale != 1)
      weights = graph.scale(weights, mixture.scale);

    auto project = [&](const std::string &name, const Tensor &input,
                       const std::string &indices) {
      Parameter stack{layer.prefix + mixture.module + ".experts.{}." + name +
                          ".weight",
                      {"e", {indices.back()}, {input.indices.back()}},
                      Initializer::normal(deviation)};
      stack.isStacked = true;
      return graph.expertLinear(input, graph.parameter(stack), choices,
                                indices);
    };
    Tensor gate =
        graph.map(mixture.activation, {project(mixture.gate, x, "bscx")});
    Tensor inner = graph.mul(gate, project(mixture.up, x, "bscx"));
    // Weighing before the last product rather than after it gives the same,
    // and the backward pass then needs none of its results.
    return project(mixture.down, graph.mul(inner, weights), "bsh");
  };
}

Sublayer denseOrSparse(const Sublayer &dense, const Sublayer &sparse) {
  return [=](Layer &layer, const Tensor &x) {
    return (layer.kind == 1 ? sparse : dense)(layer, x);
  };
}

} // namespace kerf::import
