#include "passes/Passes.h"
#include "passes/pipeline/Places.h"
#include "passes/pipeline/StageSchedule.h"
#include "passes/pipeline/StageVariables.h"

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
        variables(module, symbols), timetable(timetable),
        pipeline(timetable.pipeline()), places(std::move(places)),
        stages(pipeline.stages), parts(pipeline.parts()) {}

  void run() && {
    for (auto parameter : main.getOps<ParameterOp>())
      if (llvm::none_of(parameter->getUsers(), llvm::IsaPred<dist::ShardOp>))
        loadWhole(parameter);
    for (int64_t index = 0; index < pipeline.stages; ++index)
      createFunctions(index);
    for (Operation &op : main.front())
      if (places.contains(&op))
        for (Value result : op.getResults())
          route(result);
    for (Operation &op : main.front())
      if (auto place = places.find(&op);
          place != places.end() && !op.hasAttr(dist::kEvaluationAttr)) {
        auto [part, phase] = place->second;
        move(&op, part, parts[part].functions[eventOf(phase)]);
      }
    for (auto shard : main.getOps<dist::ShardOp>())
      if (shard.getDeclaration().getDefiningOp<ParameterOp>())
        variables.finishParameter(stages, shard, pipeline.train);

    OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
    for (Stage &stage : stages)
      createStage(builder, timetable, stage.index, parts, stage.begin,
                  stage.end);
    if (pipeline.train)
      createUpdateAndEvaluation(builder);
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(main.front())))
      if (!isa<InputOp, ParameterOp, func::ReturnOp>(op))
        op.erase();
  }

private:
  Stage &stageOf(int64_t part) { return stages[pipeline.stageOf(part)]; }

  /// Even a parameter that nothing reads is loaded, so that it can be saved.
  static void loadWhole(ParameterOp parameter) {
    OpBuilder builder(parameter->getNextNode());
    builder.create<dist::ShardOp>(
        parameter.getLoc(), parameter.getType(), parameter,
        builder.getAttr<dist::ShardingAttr>(
            Sharding::replicated(parameter.getType().getRank())));
  }

  void createFunctions(int64_t stage) {
    stages[stage].index = stage;
    stages[stage].begin = createFunction("begin", stage);
    for (int64_t part = stage; part < pipeline.parts(); part += pipeline.stages)
      for (Phase phase : {Phase::Forward, Phase::Backward, Phase::Weights})
        if (phase <= pipeline.lastPhase())
          parts[part].functions[eventOf(phase)] =
              createFunction(nameOf(phase), part);
    stages[stage].end = createFunction("end", stage);
    stages[stage].update =
        pipeline.train ? createFunction("update", stage) : stages[stage].end;
  }

  /// An evaluation is the step's timetable without its backward work, so the
  /// step's variables have enough slots for it.
  void createUpdateAndEvaluation(OpBuilder &builder) {
    std::vector<PartActions> forwardParts = parts;
    auto isBackward = [](auto &action) {
      return action.first > Event::SendForward;
    };
    for (PartActions &part : forwardParts) {
      std::erase_if(part.functions, isBackward);
      std::erase_if(part.messages, isBackward);
    }
    for (Operation &op : main.front())
      if (op.hasAttr(dist::kEvaluationAttr)) {
        int64_t part = places.lookup(&op).part;
        func::FuncOp &function = forwardParts[part].functions[Event::Forward];
        if (function == parts[part].functions[Event::Forward])
          function = copyOf(function, "evaluate" + Twine(part));
        move(&op, part, function);
      }
    for (Stage &stage : stages) {
      auto update = builder.create<dist::StageOp>(main.getLoc(), stage.index,
                                                  dist::StageProgram::Update);
      OpBuilder::atBlockEnd(&update.getRegion().emplaceBlock())
          .create<dist::RunOp>(main.getLoc(), stage.update.getName(), 0);

      // So far `end` only completes the loss.
      createStage(builder, timetable, stage.index, forwardParts, stage.begin,
                  copyOf(stage.end, "end_evaluation" + Twine(stage.index)));
      cast<dist::StageOp>(module.getBody()->back())
          .setProgram(dist::StageProgram::Evaluate);
    }
  }

  /// More ops can be moved to the copy.
  func::FuncOp copyOf(func::FuncOp function, const Twine &name) {
    IRMapping copies;
    func::FuncOp copy = function.clone(copies);
    copy.setName(name.str());
    symbols.insert(copy, ++Block::iterator(function));
    for (auto [value, own] : mappings[function].getValueMap())
      mappings[copy].map(value, copies.lookup(own));
    return copy;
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
      VariableOp variable = routed[{value, at}] = variables.declare(
          stageOf(at), Role::Private, value.getType(), slots->second);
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
      return dist::createRef(
          builder, variables.gradientOf(stage, gradient.getParameter()));
    if (auto join = dyn_cast<dist::JoinOp>(op))
      variables.hold(stage, join);
    if (auto shard = dyn_cast<dist::ShardOp>(op))
      variables.hold(stage, shard);
    if (op->hasAttr(kSetupAttr) && !stage.variables.contains(value)) {
      for (Value result : op->getResults())
        stage.variables[result] =
            variables.declare(stage, Role::Private, result.getType());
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

  void move(Operation *op, int64_t part, func::FuncOp function) {
    if (!isa<LossOp, OutputOp, AssignOp>(op))
      return clone(op, part, function);

    Stage &stage = stageOf(part);
    Value value = fetch(op->getOperand(0), part, function);
    OpBuilder builder = atEndOf(function);
    if (auto output = dyn_cast<OutputOp>(op))
      builder.create<dist::StoreOp>(
          op->getLoc(), value,
          dist::createRef(builder, variables.declareOutput(stage, output)));
    else if (auto assign = dyn_cast<AssignOp>(op))
      builder.create<dist::StoreOp>(
          op->getLoc(), value,
          dist::createRef(builder, variables.declareNext(stage, assign)));
    else
      builder.create<dist::AccumulateOp>(
          op->getLoc(), value,
          dist::createRef(builder, variables.lossOf(stage, value.getType())));
  }

  ModuleOp module;
  func::FuncOp main;
  SymbolTable symbols;
  StageVariables variables;
  const Timetable &timetable;
  const Pipeline &pipeline;
  Places places;
  std::vector<Stage> stages;
  std::vector<PartActions> parts;
  /// By a value of `@main`, and a part that computes, relays or uses it.
  DenseMap<std::pair<Value, int64_t>, VariableOp> routed;
  std::map<Operation *, IRMapping> mappings;
  std::map<std::tuple<int64_t, Event, Event>, int64_t> slotCounts;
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
    pipeline.overlaps = true;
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
