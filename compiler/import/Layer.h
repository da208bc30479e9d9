// The parts that a decoder's layers are made of.
//
// The indices are b batch, s sequence, v vocabulary, p learned positions,
// h hidden, f feed-forward, k key heads, g queries to a key head, d head size.
// A family may add others.

#ifndef KERF_COMPILER_IMPORT_LAYER_H
#define KERF_COMPILER_IMPORT_LAYER_H

#include "compiler/import/GraphBuilder.h"

namespace kerf::import {

struct Norm {
  /// Layer norm has a weight and a bias; RMS norm has only a weight.
  enum class Kind : uint8_t { Layer, Rms };
  /// A norm multiplies by its weight w, by 1 + w, or has no parameters at all.
  enum class Gain : uint8_t { Weight, OnePlusWeight, None };
  Kind kind = Kind::Layer;
  double epsilon = 0;
  Gain gain = Gain::Weight;
};

struct Linear {
  /// `nn.Linear` stores [outputs, inputs], and GPT-2's `Conv1D` the transpose.
  bool inputsFirst = false;
  bool hasBias = false;
  double deviation = 0;
  Part part = {};

  /// Projection `index` of several that are stored as one; see `Part`.
  Linear fused(std::vector<std::string> parts, size_t index) const {
    return {inputsFirst, hasBias, deviation, {std::move(parts), index}};
  }
};

/// Names are those of the checkpoint, after `prefix`.
class Layer {
public:
  Layer(GraphBuilder &graph, Norm norm) : graph(graph), usualNorm(norm) {}

  /// Over the last index.
  Tensor norm(const std::string &name, const Tensor &x, const Norm &norm);
  Tensor norm(const std::string &name, const Tensor &x) {
    return norm(name, x, usualNorm);
  }
  /// Maps the indices of `x` after `bs` to `outputs`.
  Tensor linear(const std::string &name, const Tensor &x,
                const std::string &outputs, const Linear &linear);
  /// Its two halves, for a sum of projections that is reduced as one.
  Tensor product(const std::string &name, const Tensor &x,
                 const std::string &outputs, const Linear &linear);
  Tensor addBias(const std::string &name, const Tensor &y,
                 const Linear &linear);
  /// The rows of a learned table of [p, h].
  Tensor positions(const std::string &name, const Tensor &rows,
                   double deviation);
  /// By the model's rotary embedding, if it has one.
  Tensor rotate(const Tensor &x);
  /// Causal, with this layer's window and the model's padding mask.
  Tensor attention(const Tensor &q, const Tensor &k, const Tensor &v,
                   const Scores &scores);

  GraphBuilder &graph;
  std::string prefix;
  /// This layer's entries in `Decoder::kinds` and `Decoder::windows`.
  int64_t kind = 0, window = 0;
  /// Only under `--padded`.
  std::optional<Tensor> mask;
  std::optional<Rotation> rotation;

private:
  Norm usualNorm;
};

/// A layer, or a piece of one such as its attention.
using Sublayer = std::function<Tensor(Layer &, const Tensor &)>;

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_LAYER_H
