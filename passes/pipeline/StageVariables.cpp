#include "passes/pipeline/StageVariables.h"

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;
using dist::Role;
using dist::VariableOp;

/// A sum over micro-batches starts each step at zero.
VariableOp startSum(Stage &stage, VariableOp variable) {
  OpBuilder builder = atEndOf(stage.begin);
  builder.create<dist::ZeroOp>(variable.getLoc(),
                               dist::createRef(builder, variable));
  return variable;
}

/// The axes over which such a sum is still partial when the step ends, or null.
dist::AxesAttr axesLeftOf(MLIRContext *context, Axes partial) {
  partial = withoutAxis(partial, kMicroAxis);
  return partial.empty() ? nullptr : dist::AxesAttr::get(context, partial);
}

/// Gives each of a buffer's `holders` its next value, which
/// one of them has.
void commit(MutableArrayRef<Stage> stages, ArrayRef<int64_t> holders,
            dist::ShardOp buffer) {
  RankedTensorType type = buffer.getType();
  Location location = buffer.getLoc();
  for (int64_t holder : holders) {
    Stage &stage = stages[holder];
    OpBuilder builder = atEndOf(stage.update);
    Value value;
    if (VariableOp next = stage.nextValues.lookup(buffer))
      value = builder.create<dist::LoadOp>(location, type,
                                           dist::createRef(builder, next));
    else
      value = builder.create<ConstantOp>(location,
                                         DenseElementsAttr::get(type, 0.0F));
    if (holders.size() > 1)
      value = builder.create<dist::AllReduceOp>(
          location, type, value, dist::Reduction::Sum,
          builder.getAttr<dist::AxesAttr>(Axes()),
          builder.getDenseI64ArrayAttr(holders));
    builder.create<dist::StoreOp>(
        location, value, dist::createRef(builder, stage.variables[buffer]));
  }
}

} // namespace

StageVariables::StageVariables(ModuleOp module, SymbolTable &symbols)
    : symbols(symbols), mesh(dist::meshOf(module)) {
  for (auto [index, parameter] :
       llvm::enumerate(getMain(module).getOps<ParameterOp>()))
    parameterIndices[parameter] = static_cast<int64_t>(index);
}

VariableOp StageVariables::declare(const Stage &stage, Role role, Type tensor,
                                   int64_t slots) {
  VariableOp variable = dist::declareVariable(
      symbols, stringifyRole(role) + "." + Twine(++declared), role, tensor,
      stage.index);
  if (slots > 1)
    variable.setSlots(slots);
  return variable;
}

VariableOp StageVariables::declareShard(const Stage &stage, Role role,
                                        dist::ShardOp shard) {
  Builder builder(shard);
  RankedTensorType tensor = shard.getType();
  if (role == Role::Gradient || role == Role::Master)
    tensor = tensor.clone(builder.getF32Type());
  Value declaration = shard.getDeclaration();
  Sharding sharding = shard.getSharding().getValue();
  bool isStepped = llvm::any_of(sharding.dims, [](const Axes &axes) {
    return usesAxis(axes, kMicroAxis);
  });
  VariableOp variable =
      declare(stage, role, tensor, isStepped ? mesh.sizeOf(kMicroAxis) : 1);
  variable.setGlobal(
      dist::withSharding(declaration.getType(), {sharding.dims, {}}));
  auto input = declaration.getDefiningOp<InputOp>();
  variable.setSourceAttr(
      input ? Attribute(input.getNameAttr())
            : builder.getI64IntegerAttr(parameterIndices.lookup(declaration)));
  return variable;
}

void StageVariables::hold(Stage &stage, dist::ShardOp shard) {
  VariableOp &variable = stage.variables[shard];
  bool isInput = shard.getDeclaration().getDefiningOp<InputOp>();
  if (!variable)
    variable = declareShard(stage, isInput ? Role::Input : Role::Weight, shard);
}

VariableOp StageVariables::declareSpan(const Stage &stage,
                                       ArrayRef<VariableOp> pieces) {
  SmallVector<Attribute> names;
  int64_t elements = 0;
  for (VariableOp piece : pieces) {
    names.push_back(FlatSymbolRefAttr::get(piece.getSymNameAttr()));
    elements += piece.getType().getNumElements();
  }
  VariableOp span =
      declare(stage, Role::Private,
              VariableOp(pieces.front()).getType().clone({elements}));
  span.setSourceAttr(ArrayAttr::get(span.getContext(), names));
  return span;
}

void StageVariables::hold(Stage &stage, dist::JoinOp join) {
  if (stage.variables.contains(join))
    return;
  auto pieces = llvm::map_to_vector(join.getPieces(), [&](Value piece) {
    hold(stage, piece.getDefiningOp<dist::ShardOp>());
    return stage.variables.lookup(piece);
  });
  stage.variables[join] = declareSpan(stage, pieces);
}

VariableOp StageVariables::gradientOf(Stage &stage, Value parameter) {
  if (VariableOp known = stage.gradients.lookup(parameter))
    return known;
  VariableOp gradient;
  if (auto join = parameter.getDefiningOp<dist::JoinOp>())
    gradient = declareSpan(
        stage, llvm::map_to_vector(join.getPieces(), [&](Value piece) {
          return gradientOf(stage, piece);
        }));
  else
    gradient =
        startSum(stage, declareShard(stage, Role::Gradient,
                                     parameter.getDefiningOp<dist::ShardOp>()));
  return stage.gradients[parameter] = gradient;
}

VariableOp StageVariables::lossOf(Stage &stage, Type tensor) {
  if (stage.loss)
    return stage.loss;
  VariableOp loss = stage.loss =
      startSum(stage, declare(stage, Role::Loss, tensor));
  dist::AxesAttr axes = axesLeftOf(tensor.getContext(), dist::lossAxesOf(mesh));
  if (!axes)
    return loss;
  OpBuilder builder = atEndOf(stage.end);
  Location location = loss.getLoc();
  Type flat =
      RankedTensorType::get(loss.getType().getShape(), builder.getF32Type());
  Value buffer = dist::createRef(builder, loss);
  Value sum = builder.create<dist::AllReduceOp>(
      location, flat, builder.create<dist::LoadOp>(location, flat, buffer),
      dist::Reduction::Sum, axes, nullptr);
  builder.create<dist::StoreOp>(location, sum, buffer);
  return loss;
}

VariableOp StageVariables::declareOutput(const Stage &stage, OutputOp output) {
  Type tensor = output.getValue().getType();
  auto global = output->getAttrOfType<TypeAttr>(dist::kGlobalAttr);
  VariableOp variable =
      declare(stage, Role::Output, tensor, mesh.sizeOf(kMicroAxis));
  variable.setSourceAttr(output.getNameAttr());
  variable.setBatch(output.getBatch());
  variable.setGlobal(global ? global.getValue() : tensor);
  return variable;
}

VariableOp StageVariables::declareNext(Stage &stage, AssignOp assign) {
  auto buffer = cast<dist::ShardOp>(*llvm::find_if(
      assign.getBuffer().getUsers(), llvm::IsaPred<dist::ShardOp>));
  hold(stage, buffer);
  return stage.nextValues[buffer] =
             declare(stage, Role::Private, buffer.getType());
}

void StageVariables::finishParameter(MutableArrayRef<Stage> stages,
                                     dist::ShardOp parameter, bool train) {
  SmallVector<int64_t> holders;
  for (Stage &stage : stages)
    if (stage.variables.contains(parameter))
      holders.push_back(stage.index);
  if (holders.empty()) {
    holders = {0};
    hold(stages.front(), parameter);
  }
  if (llvm::any_of(stages, [&](const Stage &stage) {
        return stage.nextValues.contains(parameter);
      }))
    return commit(stages, holders, parameter);
  auto update = llvm::find_if(parameter->getUsers(), llvm::IsaPred<UpdateOp>);
  for (int64_t holder : holders) {
    Stage &stage = stages[holder];
    FlatSymbolRefAttr master;
    if (train && elementOf(parameter).isBF16())
      master = FlatSymbolRefAttr::get(
          declareShard(stage, Role::Master, parameter).getSymNameAttr());
    if (update == parameter->user_end())
      continue;
    VariableOp gradient = gradientOf(stage, parameter);
    auto step =
        atEndOf(stage.update)
            .create<dist::UpdateOp>(
                parameter.getLoc(),
                stringifyOptimizer(cast<UpdateOp>(*update).getOptimizer()),
                stage.variables[parameter].getSymName(), gradient.getSymName(),
                master);
    if (dist::AxesAttr partial = axesLeftOf(
            step.getContext(), parameter.getSharding().getValue().partial))
      step.setPartialAttr(partial);
    if (holders.size() > 1)
      step.setStages(ArrayRef(holders));
  }
}

} // namespace kerf
