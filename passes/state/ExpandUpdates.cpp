#include "dialects/exec/CommandOps.h"
#include "passes/Passes.h"
#include "passes/state/PaddedGradient.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_EXPANDUPDATES
#include "passes/Passes.h.inc"

namespace {

using namespace graph;
using dist::Role;
using dist::VariableOp;

/// What an optimizer's formula reads, and the variables that it updates.
class Step : public Formula {
public:
  using Formula::Formula;

  std::function<Indexed(Role role, double beta)> scalar;
  Indexed weight, gradient;
  SmallVector<Indexed> state;
};

/// Both follow `torch.optim`, with its defaults.
void stepAdamW(Step &f) {
  constexpr double kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-8;
  auto average = [&](const Indexed &old, const Indexed &now, double beta) {
    return f.add(f.mul(old, f.number(beta)), f.mul(now, f.number(1 - beta)));
  };
  Indexed rate = f.scalar(Role::LearningRate, 0);
  Indexed mean = f.state[0] = average(f.state[0], f.gradient, kBeta1);
  Indexed square = f.state[1] =
      average(f.state[1], f.mul(f.gradient, f.gradient), kBeta2);
  Indexed spread = f.add(f.mul(f.map<SqrtOp>(square),
                               f.map<RsqrtOp>(f.scalar(Role::Debias, kBeta2))),
                         f.number(kEpsilon));
  Indexed decayed =
      f.mul(f.weight,
            f.sub(f.number(1), f.mul(rate, f.scalar(Role::WeightDecay, 0))));
  f.weight = f.sub(decayed, f.mul(f.div(rate, f.scalar(Role::Debias, kBeta1)),
                                  f.div(mean, spread)));
}

void stepSgd(Step &f) {
  Indexed slope =
      f.add(f.gradient, f.mul(f.weight, f.scalar(Role::WeightDecay, 0)));
  f.weight = f.sub(f.weight, f.mul(slope, f.scalar(Role::LearningRate, 0)));
}

struct Recipe {
  StringRef name;
  void (*step)(Step &);
  size_t states;
  double learningRate, weightDecay;
};

constexpr Recipe kRecipes[] = {{"adamw", stepAdamW, 2, 1e-3, 1e-2},
                               {"sgd", stepSgd, 0, 1e-3, 0}};

class UpdateExpander {
public:
  explicit UpdateExpander(ModuleOp module)
      : symbols(module), builder(module.getContext()) {}

  LogicalResult expand(dist::UpdateOp update) {
    const Recipe *recipe = llvm::find_if(
        kRecipes, [&](auto &r) { return r.name == update.getOptimizer(); });
    if (recipe == std::end(kRecipes))
      return update.emitOpError("names an unknown optimizer");
    // The f32 weight, its gradient, the state, and last any narrower copy of
    // the weight.
    SmallVector<VariableOp> variables = {
        symbols.lookup<VariableOp>(
            update.getMaster().value_or(update.getWeight())),
        symbols.lookup<VariableOp>(update.getGradient())};
    if (llvm::is_contained(variables, nullptr) ||
        (!update.getOwners() && !variables[0].getGlobal()))
      return update.emitOpError(
          "needs variables that hold a parameter and its gradient");
    if (update.getPartial() || update.getStages())
      return update.emitOpError(
          "has a partial gradient; run --dist-bucket-parameters first");
    RankedTensorType global = typeToUpdate(update, variables[0], variables[1]);
    MemRefType local = dist::bufferTypeOf(dist::localTypeOf(global));
    for (size_t i = 0; i < recipe->states; ++i)
      variables.push_back(dist::declareVariable(
          symbols, update.getWeight() + ".state" + Twine(i), Role::Private,
          local.clone(builder.getF32Type()), variables[0].getStage()));
    if (update.getMaster())
      variables.push_back(symbols.lookup<VariableOp>(update.getWeight()));

    builder.setInsertionPoint(update);
    auto buffers = llvm::map_to_vector(variables, [&](VariableOp v) -> Value {
      Value buffer = dist::createRef(builder, v);
      if (v.getType().getShape() == local.getShape())
        return buffer;
      return builder.create<exec::ViewOp>(update.getLoc(),
                                          v.getType().clone(local.getShape()),
                                          buffer, 0, update.getOwnersAttr());
    });
    func::FuncOp &function =
        functions[{recipe, global, buffers.back().getType()}];
    if (!function)
      function = createFunction(*recipe, global, ValueRange(buffers).getTypes(),
                                update.getLoc());
    builder.create<func::CallOp>(update.getLoc(), function, buffers);
    update.erase();
    return success();
  }

private:
  /// A parameter's sharded type, or that of a bucket's chunk.
  static RankedTensorType typeToUpdate(dist::UpdateOp update, VariableOp weight,
                                       VariableOp gradient) {
    if (!update.getOwners())
      return cast<RankedTensorType>(*weight.getGlobal());
    int64_t chunks =
        gradient.getInPlace() ? sizeOf(update.getOwnersAttr().getValue()) : 1;
    return RankedTensorType::get({gradient.getType().getNumElements() / chunks},
                                 weight.getType().getElementType());
  }

  func::FuncOp createFunction(const Recipe &recipe, RankedTensorType global,
                              TypeRange buffers, Location location) {
    auto function = func::FuncOp::create(location, recipe.name,
                                         builder.getFunctionType(buffers, {}));
    function.setPrivate();
    symbols.insert(function);
    OpBuilder body = OpBuilder::atBlockEnd(function.addEntryBlock());
    Step f(body, location);
    Shape shape = dist::shardingOf(global).localShape(global.getShape());
    auto load = [&](size_t argument) {
      return indexed(f.create<dist::LoadOp>(f.tensor(shape),
                                            function.getArgument(argument)));
    };
    f.scalar = [&](Role role, double beta) {
      return indexed(f.create<dist::LoadOp>(
          f.tensor({}), dist::createRef(body, scalarFor(recipe, role, beta))));
    };
    f.weight = load(0);
    f.gradient = zeroPadding(f, load(1), global);
    for (size_t i = 0; i < recipe.states; ++i)
      f.state.push_back(load(2 + i));
    recipe.step(f);
    if (buffers.size() > 2 + recipe.states)
      f.state.push_back(f.convert(
          f.weight, cast<MemRefType>(buffers.back()).getElementType()));
    f.create<dist::StoreOp>(f.weight.value, function.getArgument(0));
    for (auto [value, buffer] :
         llvm::zip(f.state, function.getArguments().drop_front(2)))
      f.create<dist::StoreOp>(value.value, buffer);
    f.create<func::ReturnOp>();
    return function;
  }

  VariableOp scalarFor(const Recipe &recipe, Role role, double beta) {
    VariableOp &variable = scalars[{role, beta}];
    if (!variable) {
      variable = dist::declareVariable(
          symbols, stringifyRole(role), role,
          RankedTensorType::get({}, builder.getF32Type()));
      variable.setSourceAttr(builder.getF64FloatAttr(
          role == Role::LearningRate  ? recipe.learningRate
          : role == Role::WeightDecay ? recipe.weightDecay
                                      : beta));
    }
    return variable;
  }

  SymbolTable symbols;
  OpBuilder builder;
  DenseMap<std::tuple<const Recipe *, Type, Type>, func::FuncOp> functions;
  std::map<std::pair<Role, double>, VariableOp> scalars;
};

struct ExpandUpdates : impl::ExpandUpdatesBase<ExpandUpdates> {
  void runOnOperation() override {
    SmallVector<dist::UpdateOp> updates;
    getOperation().walk(
        [&](dist::UpdateOp update) { updates.push_back(update); });
    UpdateExpander expander(getOperation());
    for (dist::UpdateOp update : updates)
      if (failed(expander.expand(update)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace kerf
