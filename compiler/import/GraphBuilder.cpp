#include "compiler/import/GraphBuilder.h"

#include "dialects/graph/ExpertOps.h"
#include "dialects/graph/Formula.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace kerf::import {

static Value valueOf(const Tensor &x) {
  return Value::getFromOpaquePointer(x.value);
}
static graph::Indexed unwrap(const Tensor &x) {
  return {valueOf(x), x.indices};
}
static Tensor wrap(Value value, const std::string &indices) {
  return {value.getAsOpaquePointer(), indices};
}
static Tensor wrap(const graph::Indexed &x) { return wrap(x.value, x.indices); }

static std::string indicesOf(const Parameter &parameter) {
  return llvm::join(parameter.dimensions, "");
}

namespace {
struct OwnedBuilder {
  OpBuilder ops;
};

/// A layer's function, and its arguments after the first.
struct LayerFunction {
  func::FuncOp function;
  std::vector<Parameter> parameters;
  SetVector<Value> captured;
};
} // namespace

struct GraphBuilder::State : OwnedBuilder, graph::Formula {
  State(ModuleOp module, std::map<char, int64_t> sizes,
        std::string optionalPrefix)
      : OwnedBuilder{OpBuilder::atBlockEnd(module.getBody())},
        Formula(ops, module.getLoc()), sizes(std::move(sizes)),
        optionalPrefix(std::move(optionalPrefix)) {}

  using Formula::location;
  using Formula::map;

  Shape shapeFor(const std::string &indices) const {
    Shape shape;
    for (char index : indices)
      shape.push_back(sizes.at(index));
    return shape;
  }
  RankedTensorType floats(const std::string &indices) {
    return tensor(shapeFor(indices));
  }

  graph::CheckpointView viewOf(const Parameter &parameter) const;
  Value declare(const Parameter &parameter, const std::string &prefix);
  LayerFunction define(const std::string &name, Type type,
                       function_ref<Value(Value)> build);

  std::map<char, int64_t> sizes;
  std::string optionalPrefix;
  /// While `repeat` builds a layer: the parameters that it has declared.
  std::optional<std::vector<Parameter>> layerParameters;
};

graph::CheckpointView
GraphBuilder::State::viewOf(const Parameter &parameter) const {
  const Part &part = parameter.part;
  graph::CheckpointView view;
  std::vector<Shape> strides;
  for (auto [dimension, indices] : llvm::enumerate(parameter.dimensions)) {
    Shape shape = shapeFor(indices);
    strides.push_back(graph::denseStrides(shape));
    view.storedShape.push_back(elementsOf(shape));
    if (dimension != part.dimension || part.pieces.empty())
      continue;
    // The indices before the piece's own step over all the pieces.
    int64_t own = elementsOf(shapeFor(part.pieces[part.index])), all = 0;
    for (auto [i, piece] : llvm::enumerate(part.pieces)) {
      if (i == part.index)
        view.offset = all;
      all += elementsOf(shapeFor(piece));
    }
    for (size_t i = 0; i + part.pieces[part.index].size() < shape.size(); ++i)
      strides.back()[i] = strides.back()[i] / own * all;
    view.storedShape.back() = view.storedShape.back() / own * all;
  }
  Shape storedStrides = graph::denseStrides(view.storedShape);
  view.offset *= storedStrides[part.dimension];
  for (auto [within, storedStride] : llvm::zip(strides, storedStrides))
    for (int64_t stride : within)
      view.strides.push_back(stride * storedStride);
  return view;
}

Value GraphBuilder::State::declare(const Parameter &parameter,
                                   const std::string &prefix) {
  std::string name = prefix + parameter.name;
  RankedTensorType type = floats(indicesOf(parameter));
  graph::ParameterOp::Properties properties;
  properties.name = ops.getStringAttr(name);
  properties.initializer = graph::InitializerAttr::get(
      ops.getContext(), parameter.initializer.isNormal
                            ? graph::Initializer::Normal
                            : graph::Initializer::Constant);
  properties.scale = ops.getF64FloatAttr(parameter.initializer.scale);

  graph::CheckpointView view = viewOf(parameter);
  if (ArrayRef(view.storedShape) != type.getShape()) {
    properties.stored_shape = ops.getDenseI64ArrayAttr(view.storedShape);
    properties.offset = ops.getI64IntegerAttr(view.offset);
    properties.strides = ops.getDenseI64ArrayAttr(view.strides);
  }
  SmallVector<StringRef> aliases(parameter.aliases.begin(),
                                 parameter.aliases.end());
  if (StringRef bare = name; bare.consume_front(optionalPrefix))
    aliases.insert(aliases.begin(), bare);
  if (!aliases.empty())
    properties.aliases = ops.getStrArrayAttr(aliases);
  if (parameter.isBuffer)
    properties.buffer = ops.getUnitAttr();
  auto op =
      create<graph::ParameterOp>(TypeRange(type), ValueRange(), properties);
  if (parameter.isStacked)
    op->setAttr(graph::kStackedAttr, ops.getUnitAttr());
  return op;
}

GraphBuilder::GraphBuilder(const ModuleOp &module,
                           std::map<char, int64_t> sizes,
                           std::string optionalPrefix)
    : state(std::make_unique<State>(module, std::move(sizes),
                                    std::move(optionalPrefix))) {
  auto main =
      state->create<func::FuncOp>("main", state->ops.getFunctionType({}, {}));
  state->ops.setInsertionPointToStart(main.addEntryBlock());
  state->ops.setInsertionPoint(state->create<func::ReturnOp>());
}

GraphBuilder::~GraphBuilder() = default;

Tensor GraphBuilder::tokens(const std::string &name,
                            const InputDefault &fallback) {
  OpBuilder &ops = state->ops;
  graph::InputOp::Properties properties;
  properties.name = ops.getStringAttr(name);
  properties.batch = ops.getI64IntegerAttr(0);
  properties.sequence = ops.getI64IntegerAttr(1);
  if (!fallback.input.empty())
    properties.default_input = ops.getStringAttr(fallback.input);
  if (fallback.value)
    properties.default_value = ops.getF64FloatAttr(*fallback.value);
  if (!fallback.unlessDefault.empty())
    properties.unless_default = ops.getStringAttr(fallback.unlessDefault);
  Type type = state->tensor(state->shapeFor("bs"), ops.getI32Type());
  return wrap(
      state->create<graph::InputOp>(TypeRange(type), ValueRange(), properties),
      "bs");
}

Tensor GraphBuilder::parameter(const Parameter &parameter) {
  std::string indices = indicesOf(parameter);
  if (!state->layerParameters)
    return wrap(state->declare(parameter, ""), indices);
  state->layerParameters->push_back(parameter);
  return wrap(state->ops.getBlock()->addArgument(state->floats(indices),
                                                 state->location),
              indices);
}

Tensor GraphBuilder::constant(const std::vector<float> &values, char index) {
  return wrap(state->create<graph::ConstantOp>(DenseElementsAttr::get(
                  state->floats({index}), ArrayRef(values))),
              {index});
}

Tensor GraphBuilder::number(double value) { return wrap(state->number(value)); }

Tensor GraphBuilder::integer(int64_t value) {
  return wrap(state->integer(value));
}

Tensor GraphBuilder::iota(char index) {
  return wrap(state->iota(index, state->sizes.at(index)));
}

Tensor GraphBuilder::map(const std::string &name,
                         const std::vector<Tensor> &operands) {
  return wrap(state->map("graph." + name, llvm::map_to_vector(operands, unwrap),
                         {}, {}));
}

Tensor GraphBuilder::toFloat(const Tensor &x) {
  return wrap(state->convert(unwrap(x), state->ops.getF32Type()));
}

Tensor GraphBuilder::notEqual(const Tensor &x, int64_t value) {
  return wrap(
      state->compare(graph::Predicate::Ne, unwrap(x), state->integer(value)));
}

Tensor GraphBuilder::equal(const Tensor &a, const Tensor &b) {
  return wrap(state->compare(graph::Predicate::Eq, unwrap(a), unwrap(b)));
}

Tensor GraphBuilder::select(const Tensor &condition, const Tensor &a,
                            const Tensor &b) {
  return wrap(state->select(unwrap(condition), unwrap(a), unwrap(b)));
}

Tensor GraphBuilder::einsum(const Tensor &a, const Tensor &b,
                            const std::string &indices) {
  return wrap(state->create<graph::EinsumOp>(state->floats(indices),
                                             a.indices + "," + b.indices +
                                                 "->" + indices,
                                             valueOf(a), valueOf(b)),
              indices);
}

Tensor GraphBuilder::sum(const Tensor &x, const std::string &keep) {
  return wrap(state->sum(unwrap(x), keep));
}

Tensor GraphBuilder::reshape(const Tensor &x, const std::string &indices) {
  return wrap(
      state->create<graph::ReshapeOp>(state->floats(indices), valueOf(x)),
      indices);
}

Tensor GraphBuilder::concatenate(const Tensor &a, const Tensor &b, char index) {
  auto widen = [&](const Tensor &x, int64_t start) {
    Tensor wide = wrap(state->slice(unwrap(x), std::ssize(x.indices) - 1,
                                    -start, state->sizes.at(index)));
    wide.indices.back() = index;
    return wide;
  };
  Tensor first = widen(a, 0);
  return add(first, widen(b, state->sizes.at(a.indices.back())));
}

Tensor GraphBuilder::cumulativeSum(const Tensor &x, char index) {
  return wrap(state->create<graph::CumsumOp>(valueOf(x).getType(), valueOf(x),
                                             x.indices.find(index)),
              x.indices);
}

Tensor GraphBuilder::shift(const Tensor &x, char index, double fill) {
  graph::Indexed next =
      state->slice(unwrap(x), static_cast<int64_t>(x.indices.find(index)), 1,
                   state->sizes.at(index));
  next.value.getDefiningOp<graph::SliceOp>().setFillAttr(
      state->ops.getF64FloatAttr(fill));
  return wrap(next);
}

Tensor GraphBuilder::embedding(const Tensor &table, const Tensor &ids,
                               std::optional<int64_t> frozenRow) {
  std::string indices = ids.indices + table.indices.back();
  IntegerAttr row =
      frozenRow ? state->ops.getI64IntegerAttr(*frozenRow) : IntegerAttr();
  return wrap(state->create<graph::EmbeddingOp>(
                  state->floats(indices), valueOf(table), valueOf(ids), row),
              indices);
}

Tensor GraphBuilder::topK(const Tensor &x, char index) {
  std::string indices = x.indices;
  indices.back() = index;
  Type type = state->tensor(state->shapeFor(indices), state->ops.getI32Type());
  return wrap(state->create<graph::TopKOp>(type, valueOf(x)), indices);
}

Tensor GraphBuilder::pick(const Tensor &x, const Tensor &positions) {
  Tensor isPicked = equal(positions, iota(x.indices.back()));
  return sum(select(isPicked, x, number(0)), positions.indices);
}

Tensor GraphBuilder::expertLinear(const Tensor &x, const Tensor &weights,
                                  const Tensor &choices,
                                  const std::string &indices) {
  return wrap(state->create<graph::ExpertLinearOp>(state->floats(indices),
                                                   valueOf(x), valueOf(weights),
                                                   valueOf(choices)),
              indices);
}

Tensor GraphBuilder::softmax(const Tensor &x) {
  return wrap(
      state->create<graph::SoftmaxOp>(state->floats(x.indices), valueOf(x)),
      x.indices);
}

Tensor GraphBuilder::layerNorm(const Tensor &x, double epsilon) {
  auto norm = state->create<graph::LayerNormOp>(
      state->floats(x.indices), Type(), valueOf(x),
      state->ops.getF64FloatAttr(epsilon));
  return wrap(norm->getResult(0), x.indices);
}

Tensor GraphBuilder::rmsNorm(const Tensor &x, double epsilon) {
  auto norm = state->create<graph::RmsNormOp>(
      state->floats(x.indices), Type(), valueOf(x),
      state->ops.getF64FloatAttr(epsilon));
  return wrap(norm->getResult(0), x.indices);
}

Tensor GraphBuilder::rope(const Tensor &x, const Rotation &rotation) {
  auto rope = state->create<graph::RopeOp>(state->floats(x.indices), valueOf(x),
                                           valueOf(rotation.cos),
                                           valueOf(rotation.sin));
  if (2 * rotation.stride != state->sizes.at(x.indices.back()))
    rope.setStride(rotation.stride);
  return wrap(rope, x.indices);
}

Tensor GraphBuilder::causalAttention(const Tensor &q, const Tensor &k,
                                     const Tensor &v,
                                     const std::optional<Tensor> &mask,
                                     int64_t window, const Scores &scores) {
  std::string indices = q.indices;
  indices.back() = v.indices.back();
  auto attention = state->create<graph::AttentionOp>(
      state->floats(indices), valueOf(q), valueOf(k), valueOf(v),
      mask ? valueOf(*mask) : Value(), scores.scale, /*causal=*/true);
  if (window > 0)
    attention.setWindow(window);
  if (scores.softcap > 0)
    attention.setSoftcap(APFloat(scores.softcap));
  if (scores.dropout > 0)
    attention.setDropout(APFloat(scores.dropout));
  return wrap(attention->getResult(0), indices);
}

Tensor GraphBuilder::dropout(const Tensor &x, double rate) {
  if (rate == 0)
    return x;
  return wrap(state->create<graph::DropoutOp>(valueOf(x), rate), x.indices);
}

Tensor GraphBuilder::crossEntropy(const Tensor &logits, const Tensor &labels) {
  auto losses = state->create<graph::CrossEntropyOp>(
      state->floats(labels.indices), Type(), valueOf(logits), valueOf(labels));
  return wrap(losses->getResult(0), labels.indices);
}

LayerFunction GraphBuilder::State::define(const std::string &name, Type type,
                                          function_ref<Value(Value)> build) {
  OpBuilder::InsertionGuard inMain(ops);
  ops.setInsertionPoint(ops.getBlock()->getParentOp());
  LayerFunction layer;
  layer.function = create<func::FuncOp>(name, ops.getFunctionType(type, type));
  layer.function.setPrivate();
  Block *body = layer.function.addEntryBlock();

  ops.setInsertionPointToStart(body);
  layerParameters.emplace();
  create<func::ReturnOp>(build(body->getArgument(0)));
  layer.parameters = std::move(*layerParameters);
  layerParameters.reset();

  layer.function.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (operand.getParentBlock() != body)
        layer.captured.insert(operand);
  });
  for (Value outer : layer.captured)
    replaceAllUsesInRegionWith(outer,
                               body->addArgument(outer.getType(), location),
                               layer.function.getBody());
  layer.function.setType(ops.getFunctionType(body->getArgumentTypes(), type));
  return layer;
}

Tensor GraphBuilder::repeat(
    const std::vector<size_t> &forms, const std::string &prefix,
    const Tensor &x,
    const std::function<Tensor(size_t, const Tensor &)> &build) {
  std::map<size_t, LayerFunction> layers;
  Value result = valueOf(x);
  for (size_t i = 0; i < forms.size(); ++i) {
    LayerFunction &layer = layers[forms[i]];
    if (!layer.function)
      layer = state->define(i == 0 ? "layer" : "layer_" + std::to_string(i),
                            result.getType(), [&](Value input) {
                              return valueOf(
                                  build(forms[i], wrap(input, x.indices)));
                            });
    SmallVector<Value> operands = {result};
    for (const Parameter &parameter : layer.parameters)
      operands.push_back(
          state->declare(parameter, prefix + std::to_string(i) + "."));
    llvm::append_range(operands, layer.captured);
    result = state->create<func::CallOp>(layer.function, operands).getResult(0);
  }
  return wrap(result, x.indices);
}

void GraphBuilder::output(const std::string &name, const Tensor &x) {
  state->create<graph::OutputOp>(name, valueOf(x));
}

void GraphBuilder::loss(const Tensor &x) {
  state->create<graph::LossOp>(valueOf(x));
}

} // namespace kerf::import
