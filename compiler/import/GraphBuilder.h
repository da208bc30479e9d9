// Builds a model in the `graph` dialect, in index notation. Each index letter
// has one size, so `einsum(x, w, "bsf")` needs no shapes. It keeps MLIR's
// headers out of the files that describe models.

#ifndef KERF_COMPILER_IMPORT_GRAPHBUILDER_H
#define KERF_COMPILER_IMPORT_GRAPHBUILDER_H

#include "dialects/layout/Sharding.h"

#include <functional>
#include <map>
#include <memory>
#include <optional>

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace kerf::import {

/// A value with a letter for each dimension.
struct Tensor {
  const void *value = nullptr;
  std::string indices;
};

/// The attributes of `graph.input`.
struct InputDefault {
  std::string input;
  std::optional<double> value;
  std::string unlessDefault;
};

struct Initializer {
  bool isNormal = false;
  /// The constant, or the standard deviation.
  double scale = 0;

  static Initializer constant(double value) { return {false, value}; }
  static Initializer normal(double deviation) { return {true, deviation}; }
};

/// One of several tensors that lie side by side along a dimension of a fused
/// weight. With the pieces {"kgd", "kd", "kd"}, all the queries come first. A
/// piece may be just the last indices of the dimension: with {"d", "d", "d"}
/// in a dimension "kd", each head has its own three.
struct Part {
  std::vector<std::string> pieces = {};
  size_t index = 0, dimension = 0;
};

struct Parameter {
  std::string name;
  /// The indices that make up each dimension of the checkpoint's tensor: a
  /// query projection stored as [kv·group·size, hidden] is {"kgd", "h"}.
  std::vector<std::string> dimensions;
  Initializer initializer;
  Part part = {};
  std::vector<std::string> aliases = {};
  /// The checkpoint has a tensor for each index of the first dimension, which
  /// replaces the `{}` in the name.
  bool isStacked = false;
  /// State that is loaded and saved, but is no parameter of the model.
  bool isBuffer = false;
};

/// The operands of `graph.rope`.
struct Rotation {
  Tensor cos, sin;
  int64_t stride = 1;
};

/// What attention does to its scores; 0 switches an option off.
struct Scores {
  double scale = 1, softcap = 0, dropout = 0;
};

class GraphBuilder {
public:
  /// Adds `@main` to `module`. A checkpoint may leave `optionalPrefix` off the
  /// names that start with it.
  GraphBuilder(const mlir::ModuleOp &module, std::map<char, int64_t> sizes,
               std::string optionalPrefix);
  ~GraphBuilder();

  /// An i32 input of [batch, sequence], with the indices `bs`.
  Tensor tokens(const std::string &name, const InputDefault &fallback = {});
  Tensor parameter(const Parameter &parameter);
  Tensor constant(const std::vector<float> &values, char index);
  Tensor number(double value);
  Tensor integer(int64_t value);
  Tensor iota(char index);

  /// The elementwise op `graph.NAME`, over all the indices of its operands.
  Tensor map(const std::string &name, const std::vector<Tensor> &operands);
  Tensor add(const Tensor &a, const Tensor &b) { return map("add", {a, b}); }
  Tensor mul(const Tensor &a, const Tensor &b) { return map("mul", {a, b}); }
  Tensor scale(const Tensor &x, double factor) {
    return mul(x, number(factor));
  }
  Tensor toFloat(const Tensor &x);
  Tensor notEqual(const Tensor &x, int64_t value);
  Tensor equal(const Tensor &a, const Tensor &b);
  Tensor select(const Tensor &condition, const Tensor &a, const Tensor &b);
  Tensor einsum(const Tensor &a, const Tensor &b, const std::string &indices);
  /// Over the indices that `keep` lacks.
  Tensor sum(const Tensor &x, const std::string &keep = "");
  Tensor reshape(const Tensor &x, const std::string &indices);
  /// Along their last indices, which become `index`. Either is repeated along
  /// the indices that only the other has.
  Tensor concatenate(const Tensor &a, const Tensor &b, char index);
  Tensor cumulativeSum(const Tensor &x, char index);
  /// Position i along `index` becomes position i + 1 of `x`, and the last
  /// `fill`.
  Tensor shift(const Tensor &x, char index, double fill);

  Tensor embedding(const Tensor &table, const Tensor &ids,
                   std::optional<int64_t> frozenRow = {});
  /// The positions of the largest elements along the last index, as `index`.
  Tensor topK(const Tensor &x, char index);
  /// The elements at those positions.
  Tensor pick(const Tensor &x, const Tensor &positions);
  Tensor expertLinear(const Tensor &x, const Tensor &weights,
                      const Tensor &choices, const std::string &indices);
  Tensor softmax(const Tensor &x);
  Tensor layerNorm(const Tensor &x, double epsilon);
  Tensor rmsNorm(const Tensor &x, double epsilon);
  Tensor rope(const Tensor &x, const Rotation &rotation);
  /// With a `window` of 0, a query sees all the keys up to its own.
  Tensor causalAttention(const Tensor &q, const Tensor &k, const Tensor &v,
                         const std::optional<Tensor> &mask, int64_t window,
                         const Scores &scores);
  /// It acts only under `--dropout config`.
  Tensor dropout(const Tensor &x, double rate);
  Tensor crossEntropy(const Tensor &logits, const Tensor &labels);

  /// Applies one layer for each entry of `forms`. Each form is built once, by
  /// `build`, as a function whose arguments are `x`, the parameters that it
  /// declares and whatever else it uses. Call i gives it the parameters named
  /// `prefix` + `i.` + their name.
  Tensor
  repeat(const std::vector<size_t> &forms, const std::string &prefix,
         const Tensor &x,
         const std::function<Tensor(size_t form, const Tensor &)> &build);

  void output(const std::string &name, const Tensor &x);
  void loss(const Tensor &x);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_GRAPHBUILDER_H
