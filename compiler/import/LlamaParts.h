// What Llama's descendants share. Each replaces some of these parts.

#ifndef KERF_COMPILER_IMPORT_LLAMAPARTS_H
#define KERF_COMPILER_IMPORT_LLAMAPARTS_H

#include "compiler/import/Rope.h"

namespace kerf::import {

/// All but the layers: the sizes `v` and `h`, names, norms, embedding and head.
Decoder readLlamaFrame(Config &config);

/// Adds the sizes `k`, `g` and `d` and the rotary embedding to `model`.
Scores readGroupedHeads(Config &config, Decoder &model,
                        const RopeDialect &dialect = {});

/// Gives each layer `sliding_window`, or no window. `layer_types` says which,
/// and without it `slides` does.
void readWindows(Config &config, Decoder &model,
                 const std::function<bool(int64_t layer)> &slides);

struct GroupedAttention {
  Scores scores;
  /// On the projections of queries, keys and values, and on that of the result.
  bool hasInputBias = false, hasOutputBias = false;
  /// Each head of queries and of keys is normalised before it is rotated.
  bool hasHeadNorms = false;
};
/// The module `self_attn`.
Sublayer groupedAttention(const Decoder &model,
                          const GroupedAttention &options);

struct GatedMlp {
  /// The name of a `graph` op.
  std::string activation;
  bool hasBias = false;
  std::string module = "mlp";
  /// Of its inner size.
  char index = 'f';
};
/// Adds the size `f` to `model`.
GatedMlp readGatedMlp(Config &config, Decoder &model,
                      const std::string &activationKey = "hidden_act");
/// down(activation(gate(x)) · up(x)).
Sublayer gatedMlp(const Decoder &model, const GatedMlp &options);

/// Adds the attention of x's norm to x, and then the feed-forward of its norm.
Sublayer preNormLayer(const Sublayer &attention, const Sublayer &feedForward);

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_LLAMAPARTS_H
