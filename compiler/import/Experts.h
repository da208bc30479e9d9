// The parts of a mixture of experts.
//
// The indices are e experts, c a token's choices, and x an expert's inner size.

#ifndef KERF_COMPILER_IMPORT_EXPERTS_H
#define KERF_COMPILER_IMPORT_EXPERTS_H

#include "compiler/import/LlamaParts.h"

namespace kerf::import {

struct Mixture {
  /// The name of a `graph` op.
  std::string activation;
  /// It holds the router `gate`, and `experts.N` with these three projections.
  std::string module = "mlp";
  std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
  /// From the router's logits to the scores that weigh the experts.
  Sublayer score = [](Layer &layer, const Tensor &logits) {
    return layer.graph.softmax(logits);
  };
  /// From those to the scores that choose the experts, if they differ.
  Sublayer steer = {};
  /// Whether a token's weights are made to add up to 1, before `scale`.
  bool isNormalised = true;
  double scale = 1;
};

/// Adds the sizes `e`, `c` and `x` to `model`. The number of experts has the
/// family's `countKey` or `num_local_experts`.
Mixture readMixture(Config &config, Decoder &model, const std::string &countKey,
                    int64_t usualCount, const std::string &sizeKey);

/// The weighted sum of the gated MLPs that each token chooses.
Sublayer routedMlp(const Decoder &model, const Mixture &mixture);

/// `sparse` in layers of kind 1, and `dense` in the others.
Sublayer denseOrSparse(const Sublayer &dense, const Sublayer &sparse);

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_EXPERTS_H
