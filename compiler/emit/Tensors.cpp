#include "compiler/emit/ManifestParts.h"
#include "dialects/graph/ExpertOps.h"
#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf {
namespace {

using dist::Role;

format::Shard shardOf(dist::VariableOp variable) {
  auto global = cast<RankedTensorType>(*variable.getGlobal());
  Sharding sharding = dist::shardingOf(global);
  format::Shard shard{
      global.getShape(), sharding.localShape(global.getShape()), {}};
  for (const Axes &axes : sharding.dims)
    for (format::AxisPart &part : shard.split.emplace_back(toFormat(axes)))
      part.folded = part.axis == kContextAxis;
  return shard;
}

format::Input inputOf(graph::InputOp op) {
  format::Input input;
  input.name = op.getName();
  input.type = dtypeOf(op.getType());
  input.shape = op.getType().getShape();
  input.batchDimension = op.getBatch();
  input.defaultInput = op.getDefaultInput();
  if (std::optional<APFloat> value = op.getDefaultValue())
    input.defaultValue = value->convertToDouble();
  input.unlessDefault = op.getUnlessDefault().value_or("");
  input.limit = op.getLimit();
  if (IntegerAttr ignored = op.getIgnoredAttr())
    input.ignored = ignored.getInt();
  return input;
}

format::Initializer initializerOf(graph::ParameterOp op) {
  using Kind = format::Initializer::Kind;
  Kind kind = op.getInitializer() == graph::Initializer::Normal ? Kind::Normal
              : op.getInitializer() == graph::Initializer::Uniform
                  ? Kind::Uniform
                  : Kind::Constant;
  return {kind, op.getScale().convertToDouble()};
}

format::Constant constantOf(dist::VariableOp variable) {
  auto value = cast<DenseElementsAttr>(variable.getSourceAttr());
  format::Constant constant{bufferOf(variable).offset, {}};
  // MLIR packs i1 into bits.
  if (value.getElementType().isInteger(1))
    llvm::append_range(constant.bytes, value.getValues<bool>());
  else
    llvm::append_range(constant.bytes, value.getRawData());
  return constant;
}

class TensorEmitter {
public:
  TensorEmitter(func::FuncOp main, format::Manifest &manifest)
      : symbols(main->getParentOp()), manifest(manifest),
        parameters(main.getOps<graph::ParameterOp>()) {
    for (auto input : main.getOps<graph::InputOp>()) {
      inputs[input.getNameAttr()] = std::ssize(manifest.inputs);
      manifest.inputs.push_back(inputOf(input));
    }
    for (graph::ParameterOp parameter : parameters) {
      if (!weights
               .try_emplace(parameter.getNameAttr(),
                            std::ssize(manifest.weights))
               .second)
        continue;
      format::Weight &weight = manifest.weights.emplace_back();
      weight.name = parameter.getName();
      weight.shape = parameter.getView().storedShape;
      weight.stacked = parameter->hasAttr(graph::kStackedAttr);
      if (ArrayAttr aliases = parameter.getAliasesAttr())
        for (StringRef alias : aliases.getAsValueRange<StringAttr>())
          weight.aliases.emplace_back(alias);
    }
  }

  void add(dist::VariableOp variable, size_t stageIndex) {
    using Kind = format::Scalar::Kind;
    format::Stage &stage = manifest.stages[stageIndex];
    format::Buffer buffer = placeOf(variable);
    Attribute source = variable.getSourceAttr();
    auto number = [&] { return cast<FloatAttr>(source).getValueAsDouble(); };
    switch (variable.getRole()) {
    case Role::Private:
      break;
    case Role::Weight:
      parameterOf(variable, stageIndex).copies.push_back(buffer);
      break;
    case Role::Master: {
      std::vector<format::Buffer> &copies =
          parameterOf(variable, stageIndex).copies;
      copies.insert(copies.begin(), buffer);
      break;
    }
    case Role::Gradient:
      parameterOf(variable, stageIndex).gradient = buffer;
      parameterOf(variable, stageIndex).member = {
          bucketOf(variable.getWithinAttr(), stage),
          variable.getStartAttr().getInt()};
      manifest.mode = format::Mode::Train;
      break;
    case Role::State: {
      auto pair = cast<ArrayAttr>(source);
      stateOf(pair[0], stage).states.push_back(buffer);
      if (std::string name = cast<StringAttr>(pair[1]).str();
          !llvm::is_contained(manifest.states, name))
        manifest.states.push_back(name);
      break;
    }
    case Role::Decayed:
      stateOf(source, stage).decayed = buffer;
      stateOf(source, stage).rows = variable.getType().getNumElements();
      break;
    case Role::Counted:
      stateOf(source, stage).counted = buffer;
      break;
    case Role::Squares:
      stage.squares = {buffer, variable.getType().getNumElements()};
      break;
    case Role::GradientScale:
      stage.scalars.push_back({Kind::GradientScale, {}, 0, buffer});
      break;
    case Role::Input:
      stage.inputs.push_back(
          {inputs.lookup(source), shardOf(variable), buffer});
      break;
    case Role::Output:
      stage.outputs.push_back(
          {std::ssize(manifest.outputs), shardOf(variable), buffer});
      manifest.outputs.push_back({cast<StringAttr>(source).str(), buffer.type,
                                  stage.outputs.back().shard.shape,
                                  variable.getBatch()});
      break;
    case Role::Loss:
      stage.loss = buffer;
      break;
    case Role::Index:
      stage.scalars.push_back(
          {Kind::Index, toFormat(cast<dist::AxesAttr>(source).getValue()), 0,
           buffer});
      break;
    case Role::LearningRate:
      stage.scalars.push_back({Kind::LearningRate, {}, 0, buffer});
      manifest.learningRate = number();
      break;
    case Role::WeightDecay:
      stage.scalars.push_back({Kind::WeightDecay, {}, 0, buffer});
      manifest.weightDecay = number();
      break;
    case Role::Debias:
      stage.scalars.push_back({Kind::Debias, {}, number(), buffer});
      break;
    case Role::Seed:
      stage.scalars.push_back({Kind::Seed, {}, 0, buffer});
      break;
    case Role::Constant:
      stage.constants.push_back(constantOf(variable));
      break;
    }
  }

private:
  /// Under ZeRO, a variable is a window onto its bucket.
  format::Buffer placeOf(dist::VariableOp variable) {
    dist::AxesAttr owners = variable.getOwnersAttr();
    if (!owners || !variable.getWithin())
      return bufferOf(variable);
    auto bucket = symbols.lookup<dist::VariableOp>(*variable.getWithin());
    format::Buffer buffer = bufferOf(bucket);
    int64_t chunks = variable.getInPlace() ? sizeOf(owners.getValue()) : 1;
    buffer.window = {
        toFormat(owners.getValue()), variable.getStartAttr().getInt(),
        bucket.getType().getNumElements() / chunks, variable.getInPlace()};
    return buffer;
  }

  /// Where its stage has the state of a bucket of gradients.
  int64_t bucketOf(Attribute name, format::Stage &stage) {
    auto [position, isNew] =
        buckets.try_emplace(name, std::ssize(stage.buckets));
    if (isNew) {
      auto gradients = symbols.lookup<dist::VariableOp>(
          cast<FlatSymbolRefAttr>(name).getAttr());
      dist::AxesAttr owners = gradients.getOwnersAttr();
      stage.buckets.emplace_back().owners =
          toFormat(owners ? owners.getValue() : Axes());
    }
    return position->second;
  }

  format::BucketState &stateOf(Attribute name, format::Stage &stage) {
    int64_t index = bucketOf(name, stage);
    return stage.buckets[index];
  }

  format::Parameter &parameterOf(dist::VariableOp variable, size_t stage) {
    int64_t index = cast<IntegerAttr>(variable.getSourceAttr()).getInt();
    std::vector<format::Parameter> &held = manifest.stages[stage].parameters;
    auto [position, isNew] = positions.try_emplace({stage, index}, held.size());
    if (isNew) {
      graph::ParameterOp op = parameters[index];
      graph::CheckpointView view = op.getView();
      held.push_back({weights.lookup(op.getNameAttr()),
                      view.offset,
                      view.strides,
                      initializerOf(op),
                      shardOf(variable),
                      {},
                      {}});
    }
    return held[position->second];
  }

  SymbolTable symbols;
  format::Manifest &manifest;
  SmallVector<graph::ParameterOp> parameters;
  DenseMap<Attribute, int64_t> inputs, weights, buckets;
  /// Where each stage has each parameter in its list.
  DenseMap<std::pair<size_t, int64_t>, size_t> positions;
};

} // namespace

void emitTensors(ModuleOp module, format::Manifest &manifest) {
  manifest.mode = format::Mode::Forward;
  TensorEmitter emitter(graph::getMain(module), manifest);
  for (auto variable : module.getOps<dist::VariableOp>())
    for (size_t stage = 0; stage < manifest.stages.size(); ++stage)
      if (variable.getStage().value_or(stage) == stage)
        emitter.add(variable, stage);
}

} // namespace kerf
