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

VariableOp StageVariables::gradientOf(Stage &stage, dist::ShardOp parameter) {
  VariableOp &gradient = stage.gradients[parameter];
  if (!gradient)
    gradient = startSum(stage, declareShard(stage, Role::Gradient, parameter));
  return gradient;
}

VariableOp StageVariables::declareLoss(Stage &stage, Type tensor) {
  VariableOp loss = startSum(stage, declare(stage, Role::Loss, tensor));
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
    auto step = atEndOf(stage.end).create<dist::UpdateOp>(
        parameter.getLoc(),
        stringifyOptimizer(cast<UpdateOp>(*update).getOptimizer()),
        stage.variables[parameter].getSymName(), gradient.getSymName(), master);
    if (dist::AxesAttr partial = axesLeftOf(
            step.getContext(), parameter.getSharding().getValue().partial))
      step.setPartialAttr(partial);
    if (holders.size() > 1)
      step.setStages(ArrayRef(holders));
  }
}

} // namespace kerf
