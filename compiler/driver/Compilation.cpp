#include "compiler/driver/Compilation.h"

#include "compiler/driver/Request.h"
#include "compiler/emit/Emit.h"
#include "compiler/import/ModelText.h"
#include "dialects/graph/ExpertOps.h"
#include "dialects/graph/GraphDialect.h"
#include "passes/Pipelines.h"
#include "passes/planner/ModuleProgram.h"
#include "passes/planner/cost/Habits.h"
#include "runtime/format/Error.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace kerf::driver {

struct Compilation::State {
  State(const import::Model &model, Workload workload);

  void record(Diagnostic &diagnostic);
  /// Throws the first error, if the step failed.
  void check(LogicalResult result);
  void run(function_ref<void(OpPassManager &)> buildPipeline);

  void import(const import::Model &model);
  void prepare(int64_t ep);

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
  std::string source;
  std::map<std::string, std::string> files;
  std::optional<std::string> firstError;
  /// Whether Kerf wrote the module, from a config.
  bool isBuilt = false;
  bool isPlanned = false;

  Workload workload;
  bool asksForDropout = false;
  ModuleProgram read;
  std::vector<report::ParameterView> parameters;
};

Compilation::State::State(const import::Model &model, Workload workload)
    : source(model.source), files(model.files), workload(std::move(workload)) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler(
      [this](Diagnostic &diagnostic) { record(diagnostic); });
}

void Compilation::State::record(Diagnostic &diagnostic) {
  if (firstError || diagnostic.getSeverity() != DiagnosticSeverity::Error)
    return;
  std::string place = source;
  auto location = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  if (location && location.getLine() > 0)
    place = location.getFilename().str() + ":" +
            std::to_string(location.getLine()) + ":" +
            std::to_string(location.getColumn());
  firstError = place + ": " + diagnostic.str();
}

void Compilation::State::check(LogicalResult result) {
  if (succeeded(result))
    return;
  // Whatever is wrong with a model is found before it is planned.
  if (firstError && !isPlanned)
    throw InputError(*firstError);
  throw Failure(firstError.value_or(source + ": a pass failed") +
                "; this is a bug in Kerf");
}

void Compilation::State::run(
    function_ref<void(OpPassManager &)> buildPipeline) {
  auto passes = PassManager::on<ModuleOp>(&context);
  buildPipeline(passes);
  // Verifying a deep model after each pass would take as long as planning it.
  bool verifiesOnce = isBuilt && !isPlanned;
  passes.enableVerifier(!verifiesOnce);
  check(passes.run(*module));
  if (verifiesOnce)
    check(verify(*module));
}

void Compilation::State::import(const import::Model &model) {
  if (model.decoder) {
    isBuilt = true;
    module = ModuleOp::create(NameLoc::get(StringAttr::get(&context, source)));
    buildDecoder(*module, *model.decoder, workload.batch, workload.sequence,
                 workload.padded);
    check(verify(*module));
    return;
  }
  module = parseSourceString<ModuleOp>(import::readModelText(source),
                                       ParserConfig(&context), source);
  check(success(static_cast<bool>(module)));
  if (!graph::getMain(*module))
    throw InputError(source +
                     ": has no func.func @main, which is where a model starts");
  // An exported model that takes a mask always honours it.
  if (workload.padded &&
      llvm::none_of(graph::getMain(*module).getOps<graph::InputOp>(),
                    [](graph::InputOp input) {
                      return input.getName() == "attention_mask";
                    }))
    throw InputError("--padded needs an input called attention_mask, and " +
                     source + " has none");
}

void Compilation::State::prepare(int64_t ep) {
  bool isKerf = workload.framework == Workload().framework;
  // Other frameworks allocate as tokens arrive, so even routing takes one
  // share.
  double capacity = workload.capacity == 0 && !isKerf ? 1 : workload.capacity;
  run([&](OpPassManager &passes) {
    buildPreparePipeline(passes,
                         {workload.batch, workload.sequence, workload.trains(),
                          workload.dtype == "bf16", workload.optimizer,
                          workload.dropout == "config", ep, capacity, isKerf});
  });
  FailureOr<ModuleProgram> program = readProgram(*module);
  check(program);
  read = std::move(*program);
  adoptHabits(read.program, planner::readFramework(workload.framework));

  workload.batch = read.program.batch;
  module->walk([&](graph::InputOp input) {
    if (std::optional<uint64_t> dim = input.getSequence())
      workload.sequence = input.getType().getShape()[*dim];
  });
  for (graph::ParameterOp parameter :
       graph::listParameters(graph::getMain(*module))) {
    graph::CheckpointView view = parameter.getView();
    Shape shape = graph::shapeOf(parameter);
    parameters.push_back({parameter.getName().str(), view.storedShape,
                          view.offset, view.strides, shape, shape, false,
                          parameter->hasAttr(graph::kStackedAttr)});
  }
}

Compilation::Compilation(const import::Model &model, const Workload &workload,
                         Phase last)
    : model(model), given(workload),
      state(std::make_unique<State>(model, workload)) {
  state->import(model);
  state->module->walk(
      [&](Operation *op) { state->asksForDropout |= graph::drops(op); });
  if (last >= Phase::Prepare)
    state->prepare(1);
}

Compilation::~Compilation() = default;

bool Compilation::asksForDropout() const { return state->asksForDropout; }

const planner::Program &Compilation::program(int64_t ep) const {
  if (ep == state->read.program.ep)
    return state->read.program;
  if (!others.contains(ep)) {
    auto other = std::make_unique<State>(model, given);
    other->import(model);
    other->asksForDropout = state->asksForDropout;
    other->prepare(ep);
    others[ep] = std::move(other);
  }
  return others[ep]->read.program;
}

const Workload &Compilation::workload() const { return state->workload; }

const std::vector<report::ParameterView> &Compilation::parameters() const {
  return state->parameters;
}

void Compilation::lower(const planner::Plan &plan, Phase last) {
  requireKerf(state->workload.framework, "the plan");
  if (plan.choices.size() != program(plan.layout.ep).decisions.size())
    throw Failure(state->source +
                  ": the plan is for other ops; this is a bug in Kerf");
  if (auto other = others.extract(plan.layout.ep))
    others[1] = std::exchange(state, std::move(other.mapped()));
  state->isPlanned = true;
  applyPlan(*state->module, state->read, plan);
  if (last >= Phase::Partition)
    state->run(buildPartitionPipeline);
  if (last >= Phase::Stage)
    state->run(buildStagePipeline);
  if (last >= Phase::Lower)
    state->run(buildLowerPipeline);
}

format::Executable Compilation::emit(const std::string &architecture,
                                     const Processor &processor) {
  FailureOr<format::Executable> executable =
      emitExecutable(*state->module, architecture, processor);
  state->check(executable);
  executable->files = state->files;
  return std::move(*executable);
}

std::string Compilation::printIr() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  state->module->print(stream);
  return text.ends_with('\n') ? text : text + "\n";
}

} // namespace kerf::driver
