#include "passes/Passes.h"
#include "passes/pipeline/Places.h"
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

class StageFormer {
public:
  StageFormer(ModuleOp module, const Timetable &timetable, Places places)
      : module(module), main(getMain(module)), symbols(module),
        mesh(dist::meshOf(module)), timetable(timetable),
        pipeline(timetable.pipeline()), places(std::move(places)),
        stages(pipeline.stages), parts(pipeline.parts()) {
    for (auto [index, parameter] : llvm::enumerate(main.getOps<ParameterOp>()))
      parameterIndices[parameter] = static_cast<int64_t>(index);
  }

  void run() && {
    for (int64_t index = 0; index < pipeline.stages; ++index)
      createFunctions(index);
    for (Operation &op : main.front())
      if (places.contains(&op))
        for (Value result : op.getResults())
          route(result);
    for (Operation &op : main.front())
      if (auto place = places.find(&op); place != places.end())
        move(&op, place->second);
    for (auto shard : main.getOps<dist::ShardOp>())
      if (shard.getDeclaration().getDefiningOp<ParameterOp>())
        finishParameter(shard);

    OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
    for (Stage &stage : stages)
      createStage(builder, timetable, stage.index, parts, stage.begin,
                  stage.end);
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(main.front())))
      if (!isa<InputOp, ParameterOp, func::ReturnOp>(op))
        op.erase();
  }

private:
  struct Stage {
    int64_t index = 0;
    func::FuncOp begin, end;
    /// What its parts share: inputs, weights and set-up values by the value of
    /// `@main` that each holds, and gradients by their parameter's.
    DenseMap<Value, VariableOp> variables, gradients;
  };

  Stage &stageOf(int64_t part) { return stages[pipeline.stageOf(part)]; }

  void createFunctions(int64_t stage) {
    stages[stage].index = stage;
    stages[stage].begin = createFunction("begin", stage);
    for (int64_t part = stage; part < pipeline.parts(); part += pipeline.stages)
      for (Phase phase : {Phase::Forward, Phase::Backward, Phase::Weights})
        if (phase <= pipeline.lastPhase())
          parts[part].functions[eventOf(phase)] =
              createFunction(nameOf(phase), part);
    stages[stage].end = createFunction("end", stage);
  }

  func::FuncOp createFunction(StringRef name, int64_t index) {
    OpBuilder builder(module.getContext());
    auto function =
        builder.create<func::FuncOp>(main.getLoc(), (name + Twine(index)).str(),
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

  /// Gives a value a variable in each part where it outlives a piece of work.
  void route(Value value) {
    Place home = places.lookup(value.getDefiningOp());
    bool isForward = home.phase == Phase::Forward;
    Event receive = isForward ? Event::ReceiveForward : Event::ReceiveBackward;
    Event send = isForward ? Event::SendForward : Event::SendBackward;
    std::map<int64_t, Event> lastUses;
    for (Operation *user : value.getUsers()) {
      auto [part, phase] = places.lookup(user);
      lastUses[part] = std::max(lastUses[part], eventOf(phase));
    }
    if (lastUses.empty())
      return;
    int64_t farthest =
        isForward ? lastUses.rbegin()->first : lastUses.begin()->first;
    for (int64_t at = home.part;; at += isForward ? 1 : -1) {
      Event first = at == home.part ? eventOf(home.phase) : receive;
      Event last = std::max(lastUses[at], at == farthest ? first : send);
      if (first == last)
        return;
      auto [slots, isNew] = slotCounts.try_emplace({at, first, last});
      if (isNew)
        slots->second = timetable.inFlight(at, first, last);
      VariableOp variable = routed[{value, at}] =
          declare(stageOf(at), Role::Private, value.getType(), slots->second);
      if (at != home.part)
        parts[at].messages[receive].push_back(variable);
      if (at == farthest)
        return;
      parts[at].messages[send].push_back(variable);
    }
  }

  VariableOp findVariable(Value value, int64_t part) {
    VariableOp own = routed.lookup({value, part});
    return own ? own : stageOf(part).variables.lookup(value);
  }

  /// `value` as `function` has it, which runs for `part`.
  Value fetch(Value value, int64_t part, func::FuncOp function) {
    if (Value known = mappings[function].lookupOrNull(value))
      return known;
    Stage &stage = stageOf(part);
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
      clone(op, part, stage.begin);
    }
    if (VariableOp variable = findVariable(value, part))
      mappings[function].map(value, builder.create<dist::LoadOp>(
                                        op->getLoc(), value.getType(),
                                        dist::createRef(builder, variable)));
    else
      clone(op, part, function);
    return mappings[function].lookup(value);
  }

  void clone(Operation *op, int64_t part, func::FuncOp function) {
    IRMapping mapping;
    for (Value operand : op->getOperands())
      mapping.map(operand, fetch(operand, part, function));
    OpBuilder builder = atEndOf(function);
    Operation *copy = builder.clone(*op, mapping);
    copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    for (auto [before, after] :
         llvm::zip(op->getResults(), copy->getResults())) {
      mappings[function].map(before, after);
      if (VariableOp variable = findVariable(before, part))
        builder.create<dist::StoreOp>(op->getLoc(), after,
                                      dist::createRef(builder, variable));
    }
  }

  void move(Operation *op, Place place) {
    func::FuncOp function = parts[place.part].functions[eventOf(place.phase)];
    if (!isa<LossOp, OutputOp>(op))
      return clone(op, place.part, function);

    Stage &stage = stageOf(place.part);
    Value value = fetch(op->getOperand(0), place.part, function);
    OpBuilder builder = atEndOf(function);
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
    finishSum(stage, loss, dist::lossAxesOf(mesh));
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
  void finishParameter(dist::ShardOp shard) {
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
      if (pipeline.train && elementOf(shard).isBF16())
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
  const Pipeline &pipeline;
  Places places;
  std::vector<Stage> stages;
  std::vector<PartActions> parts;
  /// By a value of `@main`, and a part that computes, relays or uses it.
  DenseMap<std::pair<Value, int64_t>, VariableOp> routed;
  DenseMap<Value, int64_t> parameterIndices;
  std::map<Operation *, IRMapping> mappings;
  std::map<std::tuple<int64_t, Event, Event>, int64_t> slotCounts;
  int64_t declared = 0;
};

struct FormStages : impl::FormStagesBase<FormStages> {
  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  static LogicalResult run(ModuleOp module) {
    auto name = module->getAttrOfType<StringAttr>(dist::kScheduleAttr);
    std::optional<ScheduleKind> kind =
        name ? parseScheduleKind(name.getValue()) : ScheduleKind::OneFOneB;
    if (!kind)
      return module.emitError()
             << "there is no schedule " << name
             << "; use 1f1b, gpipe, interleaved or zero-bubble";
    Mesh mesh = dist::meshOf(module);
    Block &main = getMain(module).front();
    auto chunks = module->getAttrOfType<IntegerAttr>(dist::kChunksAttr);
    Pipeline pipeline{*kind, mesh.sizeOf(kStageAxis),
                      chunks ? chunks.getInt() : 1, mesh.sizeOf(kMicroAxis),
                      llvm::any_of(main, [](Operation &op) {
                        return op.hasAttr(dist::kBackwardAttr);
                      })};
    if (std::optional<std::string> fault = pipeline.check())
      return module.emitError(*fault);

    Places places = placeOps(main);
    for (auto call : main.getOps<func::CallOp>()) {
      auto [part, phase] = places.lookup(call);
      if (part < 0 || part >= pipeline.parts())
        return call.emitOpError()
               << "is in part " << part << ", but the pipeline has parts 0 to "
               << pipeline.parts() - 1;
      if (phase > pipeline.lastPhase())
        return call.emitOpError() << "has " << dist::kWeightsAttr
                                  << ", which needs the zero-bubble schedule";
    }
    Timetable timetable(pipeline);
    StageFormer(module, timetable, std::move(places)).run();
    return success();
  }
};

} // namespace
} // namespace kerf
