#include "compiler/import/Decoder.h"

namespace kerf::import {

static constexpr int64_t kIgnoredLabel = -100;

Tensor Layer::norm(const std::string &name, const Tensor &x) {
  bool isRms = normKind.kind == Norm::Kind::Rms;
  std::string row(1, x.indices.back());
  Tensor y = isRms ? graph.rmsNorm(x, normKind.epsilon)
                   : graph.layerNorm(x, normKind.epsilon);
  y = graph.mul(
      y, graph.parameter({name + ".weight", {row}, Initializer::constant(1)}));
  if (isRms)
    return y;
  return graph.add(
      y, graph.parameter({name + ".bias", {row}, Initializer::constant(0)}));
}

Tensor Layer::linear(const std::string &name, const Tensor &x,
                     const std::string &outputs, const Linear &linear) {
  Parameter weight{name + ".weight",
                   {outputs, x.indices.substr(2)},
                   Initializer::normal(linear.deviation),
                   {linear.part, linear.parts}};
  Parameter bias{
      name + ".bias", {outputs}, Initializer::constant(0), weight.part};
  if (linear.inputsFirst) {
    std::swap(weight.dimensions[0], weight.dimensions[1]);
    weight.part.dimension = 1;
  }
  Tensor y = graph.einsum(x, graph.parameter(weight), "bs" + outputs);
  return linear.hasBias ? graph.add(y, graph.parameter(bias)) : y;
}

Tensor Layer::attention(const Tensor &q, const Tensor &k, const Tensor &v,
                        double scale) {
  auto rotate = [&](const Tensor &x) {
    return rotation ? graph.rope(x, rotation->first, rotation->second) : x;
  };
  Tensor queries = rotate(q), keys = rotate(k);
  return graph.causalAttention(queries, keys, v, mask, scale);
}

/// The mean cross-entropy of each position against the next one's label, over
/// the labels that are not ignored.
static Tensor nextTokenLoss(GraphBuilder &graph, const Tensor &logits,
                            const Tensor &labels) {
  Tensor next = graph.shift(labels, 's', kIgnoredLabel);
  Tensor total = graph.sum(graph.crossEntropy(logits, next));
  Tensor count = graph.sum(graph.toFloat(graph.notEqual(next, kIgnoredLabel)));
  return graph.map("div", {total, count});
}

void buildDecoder(const mlir::ModuleOp &module, const Decoder &decoder,
                  int64_t batch, int64_t sequence, bool padded) {
  std::map<char, int64_t> sizes = decoder.sizes;
  sizes.insert({{'b', batch}, {'s', sequence}});
  const Decoder::Names &names = decoder.names;
  GraphBuilder graph(module, sizes, names.base);
  Layer parts(graph, decoder.norm);

  Tensor ids = graph.tokens("input_ids");
  Tensor labels = graph.tokens("labels", {"input_ids", std::nullopt, ""});
  Tensor mask = graph.tokens(
      "attention_mask",
      {"", 1, padded ? "" : "compile with --padded to use a mask with zeros"});
  if (padded)
    parts.mask = mask;
  if (!decoder.ropeFrequencies.empty()) {
    Tensor positions = graph.toFloat(graph.iota('s'));
    Tensor angles =
        graph.mul(positions, graph.constant(decoder.ropeFrequencies, 'd'));
    parts.rotation = {graph.map("cos", {angles}), graph.map("sin", {angles})};
  }

  Initializer drawn = Initializer::normal(decoder.deviation);
  Parameter head{names.head + ".weight", {"v", "h"}, drawn};
  Parameter words{names.base + names.embedding + ".weight", {"v", "h"}, drawn};
  if (decoder.isTied)
    words.aliases = {head.name};
  Tensor table = graph.parameter(words);
  Tensor x = graph.embedding(table, ids, decoder.paddingToken);
  if (!names.positions.empty()) {
    Tensor places = graph.parameter(
        {names.base + names.positions + ".weight", {"p", "h"}, drawn});
    x = graph.add(x, graph.embedding(places, graph.iota('s')));
  }

  x = graph.repeat(
      decoder.layers, names.base + names.layers + ".", x,
      [&](const Tensor &input) { return decoder.layer(parts, input); });

  x = parts.norm(names.base + names.finalNorm, x);
  Tensor logits =
      graph.einsum(x, decoder.isTied ? table : graph.parameter(head), "bsv");
  graph.output("logits", logits);
  graph.loss(nextTokenLoss(graph, logits, labels));
}

} // namespace kerf::import
