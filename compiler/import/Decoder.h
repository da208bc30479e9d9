// A causal language model: embedding, layers, head and loss. A family fills in
// a `Decoder` from its config, and writes its layers with `Layer`.

#ifndef KERF_COMPILER_IMPORT_DECODER_H
#define KERF_COMPILER_IMPORT_DECODER_H

#include "compiler/import/Layer.h"

namespace kerf::import {

/// Rotary position embedding: pairs of a head's elements, which turn by an
/// angle that grows with the position.
struct Rope {
  struct Waves {
    /// The angle from one position to the next, for each pair.
    std::vector<float> frequencies;
    /// What turning multiplies a pair's length by.
    float gain = 1;
  };
  /// Some kinds of scaling depend on the sequence's length.
  std::function<Waves(int64_t sequence)> waves;
  /// The pairs are the first elements along this index.
  char index = 'd';
  /// A pair is two neighbours, rather than one element from each half.
  bool isInterleaved = false;
  /// YaRN's `mscale_all_dim`, as the factor that DeepSeek puts on its scores.
  double scoreFactor = 1;
};

struct Decoder {
  /// Of every index but `b` and `s`.
  std::map<char, int64_t> sizes;
  int64_t layers = 0;
  /// The longest sequence that the model was made for.
  int64_t contextLength = 0;

  /// The checkpoint's names. All but `head` follow `base`.
  struct Names {
    std::string base, embedding, layers;
    std::string head = "lm_head";
  } names;

  Norm norm;
  bool isTied = false;
  /// Of the embeddings' and the head's initial values.
  double deviation = 0;
  /// The token whose embedding gets no gradient.
  std::optional<int64_t> paddingToken;
  std::optional<Rope> rope;
  /// Unless 0, a logit x becomes softcap·tanh(x / softcap).
  double logitSoftcap = 0;

  /// From the tokens' embeddings to the first layer's input, if they differ.
  Sublayer prologue;
  /// It is built once for each distinct kind and window.
  Sublayer layer;
  /// From the last layer's result to the head's input.
  Sublayer epilogue;

  /// For each layer, or empty if all have 0: a number that tells `layer` what
  /// to build, and how many keys a query sees, where 0 is all.
  std::vector<int64_t> kinds, windows;

  /// A table of positions, unlike a rotary embedding, ends at `contextLength`.
  bool hasLearnedPositions() const { return sizes.contains('p'); }
  /// The embeddings have an index of their own if their size is not `h`.
  std::string embeddingIndex() const { return sizes.contains('w') ? "w" : "h"; }
};

/// The usual epilogue: one norm.
Sublayer finalNorm(const std::string &name);

/// Adds the model to an empty module. With `padded`, attention heeds the mask.
void buildDecoder(const mlir::ModuleOp &module, const Decoder &decoder,
                  int64_t batch, int64_t sequence, bool padded);

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_DECODER_H
