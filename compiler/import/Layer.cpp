#include "compiler/import/Layer.h"

namespace kerf::import {

Tensor Layer::norm(const std::string &name, const Tensor &x, const Norm &norm) {
  bool isRms = norm.kind == Norm::Kind::Rms;
  Tensor y =
      isRms ? graph.rmsNorm(x, norm.epsilon) : graph.layerNorm(x, norm.epsilon);
  if (norm.gain == Norm::Gain::None)
    return y;
  auto parameter = [&](const char *suffix, double start) {
    return graph.parameter({prefix + name + suffix,
                            {std::string(1, x.indices.back())},
                            Initializer::constant(start)});
  };
  y = graph.mul(y, norm.gain == Norm::Gain::Weight
                       ? parameter(".weight", 1)
                       : graph.add(parameter(".weight", 0), graph.number(1)));
  return isRms ? y : graph.add(y, parameter(".bias", 0));
}

Tensor Layer::linear(const std::string &name, const Tensor &x,
                     const std::string &outputs, const Linear &linear) {
  return addBias(name, product(name, x, outputs, linear), linear);
}

Tensor Layer::product(const std::string &name, const Tensor &x,
                      const std::string &outputs, const Linear &linear) {
  Parameter weight{prefix + name + ".weight",
                   {outputs, x.indices.substr(2)},
                   Initializer::normal(linear.deviation),
                   linear.part};
  if (linear.inputsFirst) {
    std::swap(weight.dimensions[0], weight.dimensions[1]);
    weight.part.dimension = 1;
  }
  return graph.einsum(x, graph.parameter(weight), "bs" + outputs);
}

Tensor Layer::addBias(const std::string &name, const Tensor &y,
                      const Linear &linear) {
  if (!linear.hasBias)
    return y;
  return graph.add(y, graph.parameter({prefix + name + ".bias",
                                       {y.indices.substr(2)},
                                       Initializer::constant(0),
                                       linear.part}));
}

Tensor Layer::positions(const std::string &name, const Tensor &rows,
                        double deviation) {
  return graph.embedding(graph.parameter({prefix + name + ".weight",
                                          {"p", "h"},
                                          Initializer::normal(deviation)}),
                         rows);
}

Tensor Layer::rotate(const Tensor &x) {
  return rotation ? graph.rope(x, *rotation) : x;
}

Tensor Layer::attention(const Tensor &q, const Tensor &k, const Tensor &v,
                        const Scores &scores) {
  return graph.causalAttention(q, k, v, mask, window, scores);
}

} // namespace kerf::import
