#include "passes/Passes.h"
#include "passes/pipeline/StageSchedule.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_FORMSTAGES
#include "passes/Passes.h.inc"

namespace {

using namespace graph;
using dist::Role;
using dist::VariableOp;
using Event = Timetable::Event;

/// Where an op of `@main` runs.
struct Place {
  int64_t stage = 0;
  bool backward = false;

  Event event() const { return backward ? Event::Backward : Event::Forward; }
};

/// An op that is copied to wherever it is used.
bool isEverywhere(Operation *op) {
  return isa<InputOp, ParameterOp, dist::ShardOp, dist::GradientOp,
             dist::IndexOp, ConstantOp>(op) ||
         op->hasAttr(kSetupAttr) ||
         (op->getNumResults() == 1 && isRecomputable(op->getResult(0)));
}

/// Calls have their places. The loss and outputs stay where they are computed,
/// and what lies between calls goes to its first user.
DenseMap<Operation *, Place> placeOps(Block &main) {
  DenseMap<Operation *, Place> places;
  for (auto call : main.getOps<func::CallOp>()) {
    auto stage = call->getAttrOfType<IntegerAttr>(dist::kStageAttr);
    if (!isEverywhere(call))
      places[call] = {stage ? stage.getInt() : 0,
                      call->hasAttr(dist::kBackwardAttr)};
  }
  std::function<int64_t(Operation *)> lastStage =
      [&](Operation *op) -> int64_t {
    if (auto known = places.find(op); known != places.end())
      return known->second.stage;
    int64_t stage = 0;
    for (Value operand : op->getOperands())
      stage = std::max(stage, lastStage(operand.getDefiningOp()));
    return stage;
  };
  for (Operation &op : llvm::reverse(main.without_terminator())) {
    if (isa<LossOp, OutputOp>(op)) {
      int64_t stage = lastStage(&op);
      places[&op] = {stage, false};
    } else if (!isEverywhere(&op) && !isa<func::CallOp, UpdateOp>(op) &&
               !op.use_empty()) {
      Place place = places.lookup(
          *llvm::min_element(op.getUsers(), [](Operation *a, Operation *b) {
            return a->isBeforeInBlock(b);
          }));
      places[&op] = place;
    }
  }
  return places;
}

class StageFormer {
public:
  StageFormer(ModuleOp module, const Timetable &timetable)
      : module(module), main(getMain(module)), symbols(module),
        mesh(dist::meshOf(module)), timetable(timetable),
        places(placeOps(main.front())), stages(timetable.stages()) {
    for (auto [index, parameter] : llvm::enumerate(main.getOps<ParameterOp>()))
      parameterIndices[parameter] = static_cast<int64_t>(index);
  }

  void run(bool train) && {
    for (auto [index, stage] : llvm::enumerate(stages)) {
      stage.index = static_cast<int64_t>(index);
      stage.begin = createFunction("begin", index);
      stage.forward = createFunction("forward", index);
      stage.backward = train ? createFunction("backward", index) : nullptr;
      stage.end = createFunction("end", index);
    }
    for (Operation &op : main.front())
      if (places.contains(&op))
        for (Value result : op.getResults())
          route(result);
    for (Operation &op : main.front())
      if (auto place = places.find(&op); place != places.end())
        move(&op, place->second);
    for (auto shard : main.getOps<dist::ShardOp>())
      if (shard.getDeclaration().getDefiningOp<ParameterOp>())
        finishParameter(shard, train);

    OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
    for (Stage &stage : stages)
      createStage(builder, timetable, stage.index, stage);
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(main.front())))
      if (!isa<InputOp, ParameterOp, func::ReturnOp>(op))
        op.erase();
  }

private:
  struct Stage : StageParts {
    int64_t index = 0;
    /// By the value of `@main` that each holds, and for gradients by their
    /// parameter's.
    DenseMap<Value, VariableOp> variables, gradients;
  };

  func::FuncOp createFunction(StringRef name, size_t stage) {
    OpBuilder builder(module.getContext());
    auto function =
        builder.create<func::FuncOp>(main.getLoc(), (name + Twine(stage)).str(),
                                     builder.getFunctionType({}, {}));
    symbols.insert(function);
    OpBuilder::atBlockEnd(function.addEntryBlock())
        .create<func::ReturnOp>(main.getLoc());
    return function;
  }

  static OpBuilder atEndOf(func::FuncOp function) {
    return OpBuilder::atBlockTerminator(&function.front());
  }

  VariableOp declare(const Stage &stage, Role role, Type tensor,
                     int64_t slots = 1) {
    VariableOp variable = dist::declareVariable(
        symbols, stringifyRole(role) + "." + Twine(++declared), role, tensor,
        stage.index);
    if (slots > 1)
      variable.setSlots(slots);
    return variable;
  }

  /// A variable for a device's piece of an input, a parameter or a gradient.
  VariableOp declareShard(const Stage &stage, Role role, dist::ShardOp shard,
                          Type tensor) {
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
    variable.setSourceAttr(input ? Attribute(input.getNameAttr())
                                 : Builder(module).getI64IntegerAttr(
                                       parameterIndices.lookup(declaration)));
    return variable;
  }

  /// Gives a value a variable on each stage where it outlives a piece of work.
  void route(Value value) {
    Place home = places.lookup(value.getDefiningOp());
    Event receive =
        home.backward ? Event::ReceiveBackward : Event::ReceiveForward;
    Event send = home.backward ? Event::SendBackward : Event::SendForward;
    std::map<int64_t, Event> lastUses;
    for (Operation *user : value.getUsers()) {
      Place place = places.lookup(user);
      lastUses[place.stage] = std::max(lastUses[place.stage], place.event());
    }
    if (lastUses.empty())
      return;
    int64_t farthest =
        home.backward ? lastUses.begin()->first : lastUses.rbegin()->first;
    for (int64_t at = home.stage;; at += home.backward ? -1 : 1) {
      Stage &stage = stages[at];
      Event first = at == home.stage ? home.event() : receive;
      Event last = std::max(lastUses[at], at == farthest ? first : send);
      if (first != last) {
        auto [slots, isNew] = slotCounts.try_emplace({at, first, last});
        if (isNew)
          slots->second = timetable.inFlight(at, first, last);
        stage.variables[value] =
            declare(stage, Role::Private, value.getType(), slots->second);
      }
      if (at != home.stage)
        stage.messages[receive].push_back(stage.variables[value]);
      if (at == farthest)
        return;
      stage.messages[send].push_back(stage.variables[value]);
    }
  }

  /// `value` as `function` of `stage` has it.
  Value fetch(Value value, Stage &stage, func::FuncOp function) {
    if (Value known = mappings[function].lookupOrNull(value))
      return known;
    OpBuilder builder = atEndOf(function);
    Operation *op = value.getDefiningOp();
    if (auto gradient = dyn_cast<dist::GradientOp>(op))
      return dist::createRef(builder,
                             gradientOf(gradient.getParameter(), stage));
    if (auto shard = dyn_cast<dist::ShardOp>(op);
        shard && !stage.variables.contains(value))
      stage.variables[value] = declareShard(
          stage,
          shard.getDeclaration().getDefiningOp<InputOp>() ? Role::Input
                                                          : Role::Weight,
          shard, value.getType());
    if (op->hasAttr(kSetupAttr) && !stage.variables.contains(value)) {
      for (Value result : op->getResults())
        stage.variables[result] =
            declare(stage, Role::Private, result.getType());
      clone(op, stage, stage.begin);
    }
    if (VariableOp variable = stage.variables.lookup(value))
      mappings[function].map(value, builder.create<dist::LoadOp>(
                                        op->getLoc(), value.getType(),
                                        dist::createRef(builder, variable)));
    else
      clone(op, stage, function);
    return mappings[function].lookup(value);
  }

  void clone(Operation *op, Stage &stage, func::FuncOp function) {
    IRMapping mapping;
    for (Value operand : op->getOperands())
      mapping.map(operand, fetch(operand, stage, function));
    OpBuilder builder = atEndOf(function);
    Operation *copy = builder.clone(*op, mapping);
    copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    for (auto [before, after] :
         llvm::zip(op->getResults(), copy->getResults())) {
      mappings[function].map(before, after);
      if (VariableOp variable = stage.variables.lookup(before))
        builder.create<dist::StoreOp>(op->getLoc(), after,
                                      dist::createRef(builder, variable));
    }
  }

  void move(Operation *op, Place place) {
    Stage &stage = stages[place.stage];
    if (!isa<LossOp, OutputOp>(op))
      return clone(op, stage, place.backward ? stage.backward : stage.forward);

    Value value = fetch(op->getOperand(0), stage, stage.forward);
    OpBuilder builder = atEndOf(stage.forward);
    if (auto output = dyn_cast<OutputOp>(op)) {
      auto global = op->getAttrOfType<TypeAttr>(dist::kGlobalAttr);
      VariableOp variable = declare(stage, Role::Output, value.getType(),
                                    mesh.sizeOf(kMicroAxis));
      variable.setSourceAttr(output.getNameAttr());
      variable.setBatch(output.getBatch());
      variable.setGlobal(global ? global.getValue() : value.getType());
      builder.create<dist::StoreOp>(op->getLoc(), value,
                                    dist::createRef(builder, variable));
      return;
    }
    VariableOp loss =
        declareSum(stage, declare(stage, Role::Loss, value.getType()));
    builder.create<dist::AccumulateOp>(op->getLoc(), value,
                                       dist::createRef(builder, loss));
    finishSum(stage, loss, dist::batchAxesOf(mesh));
  }

  /// A sum over micro-batches starts each step at zero.
  static VariableOp declareSum(Stage &stage, VariableOp variable) {
    OpBuilder builder = atEndOf(stage.begin);
    builder.create<dist::ZeroOp>(variable.getLoc(),
                                 dist::createRef(builder, variable));
    return variable;
  }

  /// Completes such a sum, in place. The micro-batches are in it already.
  static void finishSum(Stage &stage, VariableOp variable, Axes axes,
                        ArrayRef<int64_t> across = {}) {
    std::erase_if(axes,
                  [](const AxisPart &part) { return part.axis == kMicroAxis; });
    if (axes.empty() && across.size() < 2)
      return;
    OpBuilder builder = atEndOf(stage.end);
    Location location = variable.getLoc();
    Type flat = RankedTensorType::get(variable.getType().getShape(),
                                      builder.getF32Type());
    Value buffer = dist::createRef(builder, variable);
    Value sum = builder.create<dist::AllReduceOp>(
        location, flat, builder.create<dist::LoadOp>(location, flat, buffer),
        dist::Reduction::Sum, builder.getAttr<dist::AxesAttr>(axes),
        across.size() > 1 ? builder.getDenseI64ArrayAttr(across) : nullptr);
    builder.create<dist::StoreOp>(location, sum, buffer);
  }

  VariableOp gradientOf(Value parameter, Stage &stage) {
    VariableOp &gradient = stage.gradients[parameter];
    if (!gradient)
      gradient = declareSum(
          stage,
          declareShard(
              stage, Role::Gradient, parameter.getDefiningOp<dist::ShardOp>(),
              typeOf(parameter).clone(Float32Type::get(module.getContext()))));
    return gradient;
  }

  /// Every stage takes the parameters in one order, so those that share some
  /// cannot deadlock.
  void finishParameter(dist::ShardOp shard, bool train) {
    SmallVector<int64_t> holders;
    for (Stage &stage : stages)
      if (stage.variables.contains(shard))
        holders.push_back(stage.index);
    if (holders.empty()) {
      holders = {0};
      stages[0].variables[shard] =
          declareShard(stages[0], Role::Weight, shard, shard.getType());
    }
    auto update = llvm::find_if(shard->getUsers(), llvm::IsaPred<UpdateOp>);
    for (int64_t holder : holders) {
      Stage &stage = stages[holder];
      FlatSymbolRefAttr master;
      if (train && elementOf(shard).isBF16())
        master = FlatSymbolRefAttr::get(
            declareShard(
                stage, Role::Master, shard,
                shard.getType().clone(Float32Type::get(module.getContext())))
                .getSymNameAttr());
      if (update == shard->user_end())
        continue;
      VariableOp gradient = gradientOf(shard, stage);
      finishSum(stage, gradient, shard.getSharding().getValue().partial,
                holders);
      atEndOf(stage.end).create<dist::UpdateOp>(
          shard.getLoc(),
          stringifyOptimizer(cast<UpdateOp>(*update).getOptimizer()),
          stage.variables[shard].getSymName(), gradient.getSymName(), master);
    }
  }

  ModuleOp module;
  func::FuncOp main;
  SymbolTable symbols;
  Mesh mesh;
  const Timetable &timetable;
  DenseMap<Operation *, Place> places;
  std::vector<Stage> stages;
  DenseMap<Value, int64_t> parameterIndices;
  std::map<Operation *, IRMapping> mappings;
  std::map<std::tuple<int64_t, Event, Event>, int64_t> slotCounts;
  int64_t declared = 0;
};

struct FormStages : impl::FormStagesBase<FormStages> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto name = module->getAttrOfType<StringAttr>(dist::kScheduleAttr);
    std::optional<ScheduleKind> kind =
        name ? parseScheduleKind(name.getValue()) : ScheduleKind::OneFOneB;
    if (!kind) {
      module.emitError() << "there is no schedule " << name
                         << "; use 1f1b or gpipe";
      return signalPassFailure();
    }
    Mesh mesh = dist::meshOf(module);
    bool train = llvm::any_of(getMain(module).front(), [](Operation &op) {
      return op.hasAttr(dist::kBackwardAttr);
    });
    Timetable timetable(makeSchedule(*kind, mesh.sizeOf(kStageAxis),
                                     mesh.sizeOf(kMicroAxis), train));
    StageFormer(module, timetable).run(train);
  }
};

} // namespace
} // namespace kerf
