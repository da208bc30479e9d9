#include "compiler/import/Decoder.h"

#include <algorithm>

namespace kerf::import {

static constexpr int64_t kIgnoredLabel = -100;

Sublayer finalNorm(const std::string &name) {
  return [=](Layer &layer, const Tensor &x) { return layer.norm(name, x); };
}

/// Elements past the pairs get the angle 0, which leaves them as they are.
static Rotation tabulate(GraphBuilder &graph, const Rope &rope, int64_t size,
                         int64_t sequence) {
  auto [ofPairs, gain] = rope.waves(sequence);
  int64_t pairs = std::ssize(ofPairs);
  std::vector<float> frequencies(size, 0), gains(size, 1);
  for (int64_t i = 0; i < 2 * pairs; ++i) {
    frequencies[i] = ofPairs[rope.isInterleaved ? i / 2 : i % pairs];
    gains[i] = gain;
  }
  Tensor positions = graph.toFloat(graph.iota('s'));
  Tensor angles = graph.mul(positions, graph.constant(frequencies, rope.index));
  Rotation rotation{graph.map("cos", {angles}), graph.map("sin", {angles}),
                    rope.isInterleaved ? 1 : pairs};
  if (gain != 1)
    for (Tensor *table : {&rotation.cos, &rotation.sin})
      *table = graph.mul(*table, graph.constant(gains, rope.index));
  return rotation;
}

static Tensor applyLayers(Layer parts, const Decoder &decoder, int64_t sequence,
                          const Tensor &x) {
  std::vector<std::pair<int64_t, int64_t>> distinct;
  std::vector<size_t> order;
  for (int64_t i = 0; i < decoder.layers; ++i) {
    int64_t window = decoder.windows.empty() ? 0 : decoder.windows[i];
    std::pair form = {decoder.kinds.empty() ? 0 : decoder.kinds[i],
                      window < sequence ? window : 0};
    order.push_back(std::ranges::find(distinct, form) - distinct.begin());
    if (order.back() == distinct.size())
      distinct.push_back(form);
  }
  parts.prefix.clear();
  return parts.graph.repeat(
      order, decoder.names.base + decoder.names.layers + ".", x,
      [&](size_t form, const Tensor &input) {
        std::tie(parts.kind, parts.window) = distinct[form];
        return decoder.layer(parts, input);
      });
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
  parts.prefix = names.base;

  Tensor ids = graph.tokens("input_ids");
  Tensor labels = graph.tokens("labels", {"input_ids", std::nullopt, ""});
  Tensor mask = graph.tokens(
      "attention_mask",
      {"", 1, padded ? "" : "compile with --padded to use a mask with zeros"});
  if (padded)
    parts.mask = mask;
  if (const std::optional<Rope> &rope = decoder.rope)
    parts.rotation = tabulate(graph, *rope, sizes.at(rope->index), sequence);

  Parameter head{names.head + ".weight",
                 {"v", decoder.embeddingIndex()},
                 Initializer::normal(decoder.deviation)};
  // In memory, transformers has one name for every head.
  if (names.head != Decoder::Names().head)
    head.aliases = {Decoder::Names().head + ".weight"};
  Parameter words{names.base + names.embedding + ".weight", head.dimensions,
                  head.initializer};
  if (decoder.isTied)
    words.aliases = {head.name};
  Tensor table = graph.parameter(words);

  Tensor x = graph.embedding(table, ids, decoder.paddingToken);
  if (decoder.prologue)
    x = decoder.prologue(parts, x);
  x = decoder.epilogue(parts, applyLayers(parts, decoder, sequence, x));

  Tensor logits =
      graph.einsum(x, decoder.isTied ? table : graph.parameter(head), "bsv");
  if (double cap = decoder.logitSoftcap; cap > 0)
    logits =
        graph.scale(graph.map("tanh", {graph.scale(logits, 1 / cap)}), cap);
  graph.output("logits", logits);
  graph.loss(nextTokenLoss(graph, logits, labels));
}

} // namespace kerf::import
