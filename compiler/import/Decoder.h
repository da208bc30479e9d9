// A causal language model: embedding, repeated layers, norm, head and loss. A
// family fills in a `Decoder` from its config and writes its layer with
// `Layer`.
//
// The indices are b batch, s sequence, v vocabulary, p learned positions,
// h hidden, f feed-forward, k key heads, g queries to a key head, d head size.

#ifndef KERF_COMPILER_IMPORT_DECODER_H
#define KERF_COMPILER_IMPORT_DECODER_H

#include "compiler/import/GraphBuilder.h"

namespace kerf::import {

struct Norm {
  /// Layer norm has a weight and a bias; RMS norm has only a weight.
  enum class Kind : uint8_t { Layer, Rms };
  Kind kind = Kind::Layer;
  double epsilon = 0;
};

struct Linear {
  /// `nn.Linear` stores [outputs, inputs], and GPT-2's `Conv1D` the transpose.
  bool inputsFirst = false;
  bool hasBias = false;
  double deviation = 0;
  /// This is one of several projections that are stored side by side.
  int64_t part = 0, parts = 1;

  Linear fused(int64_t index, int64_t count) const {
    return {inputsFirst, hasBias, deviation, index, count};
  }
};

/// The parts that layers are made of. Names are those of the checkpoint.
class Layer {
public:
  Layer(GraphBuilder &graph, Norm norm) : graph(graph), normKind(norm) {}

  Tensor norm(const std::string &name, const Tensor &x);
  /// Maps the indices of `x` after `bs` to `outputs`.
  Tensor linear(const std::string &name, const Tensor &x,
                const std::string &outputs, const Linear &linear);
  /// Causal, with the model's rotary embedding and padding mask if it has them.
  Tensor attention(const Tensor &q, const Tensor &k, const Tensor &v,
                   double scale);

  GraphBuilder &graph;
  std::optional<Tensor> mask;
  /// The cosines and the sines.
  std::optional<std::pair<Tensor, Tensor>> rotation;

private:
  Norm normKind;
};

struct Decoder {
  /// Of every index but `b` and `s`.
  std::map<char, int64_t> sizes;
  int64_t layers = 0;
  /// The longest sequence that the model was made for.
  int64_t contextLength = 0;

  /// The checkpoint's names. All but `head` follow `base`.
  struct Names {
    std::string base, embedding, layers, finalNorm;
    /// Empty unless positions are learned.
    std::string positions = {};
    std::string head = "lm_head";
  } names;

  Norm norm;
  bool isTied = false;
  /// Of the embeddings' and the head's initial values.
  double deviation = 0;
  /// The token whose embedding gets no gradient.
  std::optional<int64_t> paddingToken;
  /// Empty unless positions are rotary.
  std::vector<float> ropeFrequencies;

  std::function<Tensor(Layer &, Tensor)> layer;
};

/// Adds the model to an empty module. With `padded`, attention heeds the mask.
void buildDecoder(const mlir::ModuleOp &module, const Decoder &decoder,
                  int64_t batch, int64_t sequence, bool padded);

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_DECODER_H
