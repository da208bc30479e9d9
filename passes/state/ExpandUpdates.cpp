#include "dialects/exec/CommandOps.h"
#include "passes/Passes.h"
#include "passes/state/BucketLayout.h"
#include "passes/state/Optimizers.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_EXPANDUPDATES
#include "passes/Passes.h.inc"

namespace {

using namespace graph;
using dist::Role;
using dist::VariableOp;

/// Writes the body of a function of buffers.
class Body : public OptimizerStep {
public:
  Body(OpBuilder &builder, func::FuncOp function)
      : OptimizerStep(builder, function.getLoc()), function(function) {}

  Indexed load(size_t argument, const Shape &shape) {
    Value buffer = function.getArgument(argument);
    Type element = cast<MemRefType>(buffer.getType()).getElementType();
    return indexed(create<dist::LoadOp>(tensor(shape, element), buffer));
  }

  func::FuncOp function;
};

class UpdateExpander {
public:
  explicit UpdateExpander(ModuleOp module)
      : symbols(module), builder(module.getContext()) {}

  LogicalResult expand(dist::UpdateOp update) {
    const OptimizerRecipe *recipe = findOptimizer(update.getOptimizer());
    if (!recipe)
      return update.emitOpError("names an unknown optimizer");
    if (update.getPartial() || update.getStages())
      return update.emitOpError(
          "has a partial gradient; run --dist-bucket-parameters first");
    auto master = symbols.lookup<VariableOp>(
        update.getMaster().value_or(update.getWeight()));
    auto weight = symbols.lookup<VariableOp>(update.getWeight());
    auto gradient = symbols.lookup<VariableOp>(update.getGradient());
    int64_t rows = rowsOf(gradient);
    if (!master || !weight || rows == 0)
      return update.emitOpError(
          "needs buckets of weights and of gradients, in whole rows");

    builder.setInsertionPoint(update);
    auto chunk = [&](VariableOp v) {
      return chunkOf(v, rows, update.getOwnersAttr());
    };
    SmallVector<Value> buffers = {
        chunk(gradient), declareFlags(Role::Decayed, gradient), chunk(master)};
    for (StringRef name : recipe->states) {
      VariableOp state = declare(gradient, name, Role::State,
                                 rows * kBucketAlignment, builder.getF32Type());
      state.setSourceAttr(builder.getArrayAttr(
          {update.getGradientAttr(), builder.getStringAttr(name)}));
      buffers.push_back(chunk(state));
    }
    if (weight != master)
      buffers.push_back(chunk(weight));
    call(recipe->name, update.getLoc(), buffers,
         [&](Body &f) { writeStep(f, *recipe, rows); });
    return success();
  }

  /// A kernel's reduction runs on one thread or in one block, so each sum takes
  /// only a run of rows. Buckets add onto the same sums, one after another.
  LogicalResult expand(dist::MeasureOp measure, Value sums) {
    auto gradient = symbols.lookup<VariableOp>(measure.getGradient());
    int64_t rows = rowsOf(gradient);
    if (rows == 0)
      return measure.emitOpError("needs a bucket of gradients, in whole rows");
    builder.setInsertionPoint(measure);
    Value chunk = chunkOf(gradient, rows, gradient.getOwnersAttr()),
          counted = declareFlags(Role::Counted, gradient);
    auto addSquares = [&](int64_t first, int64_t count, int64_t run) {
      if (count == 0)
        return;
      SmallVector<Value> buffers = {
          part(chunk, first * kBucketAlignment, count * run * kBucketAlignment),
          part(counted, first, count * run), part(sums, 0, count)};
      call("squares", measure.getLoc(), buffers, [&](Body &f) {
        Indexed x = f.load(0, {count, run, kBucketAlignment});
        Indexed square =
            f.select(f.load(1, {count, run}), f.mul(x, x), f.number(0));
        f.create<dist::AccumulateOp>(f.sum(square, "a").value,
                                     f.function.getArgument(2));
      });
    };
    addSquares(0, rows / kRowsInSum, kRowsInSum);
    addSquares(rows - rows % kRowsInSum, rows % kRowsInSum, 1);
    return success();
  }

  /// Zeroed before the first of a function's `measures`.
  Value declareSums(ArrayRef<dist::MeasureOp> measures) {
    int64_t count = 1;
    std::optional<int64_t> stage;
    for (dist::MeasureOp measure : measures)
      if (auto gradient = symbols.lookup<VariableOp>(measure.getGradient())) {
        int64_t rows = rowsOf(gradient);
        count = std::max({count, rows / kRowsInSum, rows % kRowsInSum});
        stage = gradient.getStage();
      }
    builder.setInsertionPoint(measures.front());
    Value sums = dist::createRef(
        builder,
        dist::declareVariable(
            symbols, "squares", Role::Squares,
            RankedTensorType::get({count}, builder.getF32Type()), stage));
    builder.create<dist::ZeroOp>(sums.getLoc(), sums);
    return sums;
  }

private:
  /// Of a device's chunk, or 0 if this is no bucket.
  static int64_t rowsOf(VariableOp bucket) {
    if (!bucket || bucket.getWithin())
      return 0;
    int64_t elements = bucket.getType().getNumElements();
    if (dist::AxesAttr owners = bucket.getOwnersAttr();
        owners && bucket.getInPlace())
      elements /= sizeOf(owners.getValue());
    return elements % kBucketAlignment == 0 ? elements / kBucketAlignment : 0;
  }

  Value chunkOf(VariableOp bucket, int64_t rows, dist::AxesAttr owners) {
    Value buffer = dist::createRef(builder, bucket);
    MemRefType type = bucket.getType().clone({rows * kBucketAlignment});
    if (type == bucket.getType())
      return buffer;
    return builder.create<exec::ViewOp>(buffer.getLoc(), type, buffer, 0,
                                        owners);
  }

  Value part(Value buffer, int64_t first, int64_t count) {
    auto type = cast<MemRefType>(buffer.getType());
    if (count == type.getNumElements())
      return buffer;
    return builder.create<exec::ViewOp>(
        buffer.getLoc(), type.clone({count}), buffer,
        first * dist::bytesOf(type.clone({1})), Attribute());
  }

  VariableOp declare(VariableOp gradient, StringRef name, Role role,
                     int64_t count, Type element) {
    return dist::declareVariable(symbols, gradient.getSymName() + "." + name,
                                 role, RankedTensorType::get({count}, element),
                                 gradient.getStage());
  }

  Value declareFlags(Role role, VariableOp gradient) {
    VariableOp flags = declare(gradient, stringifyRole(role), role,
                               rowsOf(gradient), builder.getI1Type());
    flags.setSourceAttr(FlatSymbolRefAttr::get(gradient.getSymNameAttr()));
    return dist::createRef(builder, flags);
  }

  /// The arguments are the gradient, the flags, the f32 weight, the state, and
  /// last any narrower copy of the weight.
  void writeStep(Body &f, const OptimizerRecipe &recipe, int64_t rows) {
    constexpr size_t kWeight = 2;
    Shape shape = {rows, kBucketAlignment};
    auto scalar = [&](Role role, std::optional<double> source) {
      return indexed(f.create<dist::LoadOp>(
          f.tensor({}),
          f.create<dist::RefOp>(MemRefType::get({1}, builder.getF32Type()),
                                scalarFor(role, source).getSymName())));
    };
    f.debias = [&](double beta) { return scalar(Role::Debias, beta); };
    f.rate = scalar(Role::LearningRate, recipe.learningRate);
    Indexed isDecayed = f.load(1, {rows}),
            decay = scalar(Role::WeightDecay, recipe.weightDecay);
    f.decay = f.select(isDecayed, decay, f.number(0));
    Indexed scale = scalar(Role::GradientScale, std::nullopt);
    f.gradient = f.mul(f.load(0, shape), scale);
    f.weight = f.load(kWeight, shape);
    for (size_t i = 0; i < recipe.states.size(); ++i)
      f.state.push_back(f.load(kWeight + 1 + i, shape));
    recipe.step(f);

    auto targets = f.function.getArguments().drop_front(kWeight);
    SmallVector<Indexed> values = {f.weight};
    values.append(f.state);
    if (targets.size() > values.size())
      values.push_back(f.convert(
          f.weight,
          cast<MemRefType>(targets.back().getType()).getElementType()));
    for (auto [value, buffer] : llvm::zip_equal(values, targets))
      f.create<dist::StoreOp>(value.value, buffer);
  }

  /// Calls a function that `write` makes, once for each name and type.
  void call(StringRef name, Location location, ValueRange buffers,
            function_ref<void(Body &)> write) {
    FunctionType type = builder.getFunctionType(buffers.getTypes(), {});
    func::FuncOp &function = functions[{name, type}];
    if (!function) {
      function = func::FuncOp::create(location, name, type);
      function.setPrivate();
      symbols.insert(function);
      OpBuilder inside = OpBuilder::atBlockEnd(function.addEntryBlock());
      Body body(inside, function);
      write(body);
      body.create<func::ReturnOp>();
    }
    builder.create<func::CallOp>(location, function, buffers);
  }

  VariableOp scalarFor(Role role, std::optional<double> source) {
    VariableOp &variable = scalars[{role, source}];
    if (!variable) {
      variable = dist::declareVariable(
          symbols, stringifyRole(role), role,
          RankedTensorType::get({}, builder.getF32Type()));
      if (source)
        variable.setSourceAttr(builder.getF64FloatAttr(*source));
    }
    return variable;
  }

  SymbolTable symbols;
  OpBuilder builder;
  DenseMap<std::pair<StringRef, Type>, func::FuncOp> functions;
  std::map<std::pair<Role, std::optional<double>>, VariableOp> scalars;
};

struct ExpandUpdates : impl::ExpandUpdatesBase<ExpandUpdates> {
  void runOnOperation() override {
    UpdateExpander expander(getOperation());
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      auto measures = llvm::to_vector(function.getOps<dist::MeasureOp>());
      Value sums = measures.empty() ? Value() : expander.declareSums(measures);
      for (dist::MeasureOp measure : measures) {
        if (failed(expander.expand(measure, sums)))
          return signalPassFailure();
        measure.erase();
      }
      for (auto update : llvm::to_vector(function.getOps<dist::UpdateOp>())) {
        if (failed(expander.expand(update)))
          return signalPassFailure();
        update.erase();
      }
    }
  }
};

} // namespace
} // namespace kerf
