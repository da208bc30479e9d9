// Reads a prepared module into the plain data that the planner works on.

#include "dialects/dist/DistDialect.h"
#include "dialects/graph/ExpertOps.h"
#include "dialects/graph/GraphDialect.h"
#include "passes/lower/Arena.h"
#include "passes/lower/GemmLayout.h"
#include "passes/partition/RowLoop.h"
#include "passes/planner/BlockKinds.h"
#include "passes/planner/ModuleProgram.h"
#include "passes/planner/OpProfile.h"
#include "passes/planner/ReadDecision.h"
#include "passes/planner/ReadProjections.h"
#include "passes/planner/ReadRouting.h"
#include "passes/planner/TaggedSums.h"
#include "passes/prepare/DimensionTags.h"

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;
using Kind = planner::Op::Kind;
using Role = planner::Tensor::Role;

std::string describe(Operation *op) {
  std::string text =
      isa<ShareOp>(op) ? "the value" : op->getName().getStringRef().str();
  if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
    text +=
        (" at " + place.getFilename().getValue() + ":" + Twine(place.getLine()))
            .str();
  return text;
}

/// The pieces of a composite op have its name as their location.
std::string nameOf(Operation *op) {
  auto whole = dyn_cast<NameLoc>(op->getLoc());
  StringRef name = whole ? whole.getName().getValue() : "";
  return (name.consume_front("composite ") ? name
                                           : op->getName().stripDialect())
      .str();
}

class ProgramReader {
public:
  explicit ProgramReader(ModuleOp module)
      : main(getMain(module)), symbols(module), tags(module) {}

  FailureOr<ModuleProgram> run() && {
    for (MeshOp op : main.getOps<MeshOp>())
      for (StringRef name :
           (mesh = op).getNames().getAsValueRange<StringAttr>())
        if (AxisPart axis = *op.findAxis(name); axis.size > 1)
          program.mesh.push_back(axis);
    for (auto call : main.getOps<func::CallOp>())
      if (failed(addCall(call)))
        return failure();
    for (Operation &op : main.front())
      connect(op);
    for (LossOp loss : main.getOps<LossOp>())
      readRowLoop(loss.getValue().getDefiningOp<func::CallOp>());
    readRouting(read);
    readProjections(read);
    findTaggedSums(program);
    findBlockKinds(program);
    return std::move(read);
  }

private:
  LogicalResult addCall(func::CallOp call) {
    func::FuncOp callee = calleeOf(call);
    if (call->hasAttr(kSetupAttr)) {
      // It is small, so no two of its values are taken to share a buffer.
      for (Value input : call.getOperands())
        program.setupBytes += alignedBytes(dist::bytesOf(input.getType()));
      for (Operation &op : callee.front())
        for (Value result : op.getResults())
          program.setupBytes += alignedBytes(dist::bytesOf(result.getType()));
      return success();
    }
    auto [routine, isNew] =
        routines.try_emplace(callee, program.routines.size());
    if (isNew && failed(addRoutine(callee)))
      return failure();
    blocks[call] = static_cast<int>(program.blocks.size());
    program.blocks.push_back({routine->second, call->hasAttr(kLayerAttr)});
    read.blocks.push_back(call);
    return success();
  }

  LogicalResult addRoutine(func::FuncOp function) {
    planner::Routine routine{function.getName().str(), {}, {}, {}};
    WalkResult walk =
        function.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
          if (isa<func::ReturnOp, YieldOp>(op))
            for (Value result : op->getOperands())
              if (isa<RankedTensorType>(result.getType()))
                (isa<YieldOp>(op) ? routine.gradients : routine.results)
                    .push_back(tensorOf(result));
          if (!isa<FactorOp>(op))
            return success();
          if (!op->hasAttrOfType<IntegerAttr>(kIdAttr))
            return op->emitOpError(
                "has no graph.id; run --kerf-prepare before planning");
          routine.ops.push_back(addOp(cast<FactorOp>(op)));
          auto pin = dyn_cast<PinOp>(op);
          if (!pin)
            return success();
          FailureOr<Strategy> strategy = pin.getStrategy(mesh);
          program.decisions[program.ops.back().decision].pin = strategy;
          return LogicalResult(strategy);
        });
    program.routines.push_back(std::move(routine));
    return failure(walk.wasInterrupted());
  }

  int tensorOf(Value value) {
    auto [entry, isNew] = tensors.try_emplace(value, program.tensors.size());
    if (isNew)
      program.tensors.push_back(
          {shapeOf(value), ceilDiv(elementOf(value).getIntOrFloatBitWidth(), 8),
           isArgumentWith(value, kParameterAttr) ? Role::External
                                                 : Role::Stored});
    return entry->second;
  }

  int addOp(FactorOp source) {
    int index = static_cast<int>(program.ops.size());
    planner::Op op;
    op.kind = kindOf(source);
    op.rule = source.getFactorRule();
    op.backward = isBackward(source);
    op.flopsPerPoint = flopsPerPointOf(source);
    op.takesPartial = takesPartial(source);
    op.isCostly =
        isa<EinsumOp, GroupedEinsumOp, AttentionOp, ReduceOp, EmbeddingOp>(
            source);
    if (auto einsum = dyn_cast<EinsumOp>(source.getOperation()))
      op.copiesOperands = !matchGemm(einsum);
    for (Value operand : source->getOperands()) {
      op.operands.push_back(tensorOf(operand));
      op.isAtHand.push_back(op.kind == Kind::Stream &&
                            isAtHand(op.operands.back(), source));
    }
    // An accumulate names its parameter but does not read it.
    if (op.kind == Kind::Accumulate)
      op.operands.pop_back();
    for (OpResult result : source->getResults()) {
      op.results.push_back(tensorOf(result));
      planner::Tensor &tensor = program.tensors.back();
      tensor.op = index;
      tensor.result = static_cast<int>(result.getResultNumber());
      if (op.kind == Kind::View)
        tensor.role = program.tensors[op.operands.front()].role;
      else if (isFused(result))
        tensor.role = Role::Fused;
    }
    // Only an op that writes ends a kernel.
    if (op.kind == Kind::View || op.kind == Kind::Accumulate ||
        (op.kind == Kind::Stream &&
         program.tensors[op.results.front()].role == Role::Fused))
      op.launches = 0;

    auto [decision, isNew] = decisions.try_emplace(source->getAttr(kIdAttr),
                                                   program.decisions.size());
    if (isNew) {
      program.decisions.emplace_back().source = describe(source);
      program.decisions.back().name = nameOf(source);
    }
    op.decision = decision->second;
    addToDecision(source, op, tags, program);
    program.decisions[op.decision].ops.push_back(index);
    ops[source] = index;
    program.ops.push_back(std::move(op));
    read.ops.push_back(source);
    return index;
  }

  bool isAtHand(int tensor, Operation *user) {
    int producer = program.tensors[tensor].op;
    while (producer >= 0 && program.ops[producer].kind == Kind::View)
      producer = program.tensors[program.ops[producer].operands.front()].op;
    bool isFirstRead =
        reads.insert({tensor, user->getAttr(kIdAttr), user->getBlock()}).second;
    return !isFirstRead ||
           (producer >= 0 && program.ops[producer].kind == Kind::Stream &&
            program.ops[producer].backward == isBackward(user));
  }

  func::FuncOp calleeOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCallee());
  }

  /// The block that a call or a pull runs, and that block's ops.
  std::pair<int, Block *> resolve(Operation *op) {
    auto pull = dyn_cast<PullOp>(op);
    func::CallOp call = pull ? pull.getCall() : cast<func::CallOp>(op);
    func::FuncOp callee = calleeOf(call);
    return {blocks.lookup(call),
            pull ? (*callee.getOps<PullbackOp>().begin()).getBody()
                 : &callee.front()};
  }

  Value returnedAs(Value result) {
    return resolve(result.getDefiningOp())
        .second->getTerminator()
        ->getOperand(cast<OpResult>(result).getResultNumber());
  }

  /// The share or merge through which an argument enters its block.
  int entryOf(Value argument) {
    return ops.lookup(
        *llvm::find_if(argument.getUsers(), llvm::IsaPred<ShareOp, MergeOp>));
  }

  void connect(Operation &op) {
    if (auto input = dyn_cast<InputOp>(op)) {
      if (std::optional<uint64_t> dim = input.getBatch())
        program.batch = shapeOf(input)[*dim];
      if (std::optional<uint64_t> dim = input.getSequence())
        program.sequence = shapeOf(input)[*dim];
    }
    if (auto loss = dyn_cast<LossOp>(op))
      program.lossBlock = resolve(loss.getValue().getDefiningOp()).first;
    auto parameter = dyn_cast<ParameterOp>(op);
    // Like what the set-up makes, these are whole on each device.
    if (isa<KeyOp>(op) || (parameter && parameter.getBuffer())) {
      for (Type type : op.getResultTypes())
        program.setupBytes += alignedBytes(dist::bytesOf(type));
    } else if (parameter) {
      parameters[parameter] = program.parameters.size();
      program.parameters.push_back({shapeOf(parameter),
                                    elementOf(parameter).isBF16() ? 2 : 4,
                                    false,
                                    {}});
    }
    if (auto update = dyn_cast<UpdateOp>(op)) {
      program.train = true;
      program.optimizerStates =
          update.getOptimizer() == Optimizer::AdamW ? 2 : 0;
      program.parameters[parameters.lookup(update.getParameter())].isTrained =
          true;
    }
    if (isa<OutputOp, AssignOp>(op)) {
      Value value = op.getOperand(0);
      int share = ops.lookup(returnedAs(value).getDefiningOp());
      planner::Decision &decision =
          program.decisions[program.ops[share].decision];
      decision.isOutput = true;
      if (isa<AssignOp>(op))
        decision.barred = defaultIndices(typeOf(value).getRank());
      program.ports.push_back({resolve(value.getDefiningOp()).first, share, 0});
    }
    if (!isa<func::CallOp, PullOp>(op) || op.hasAttr(kSetupAttr))
      return;
    auto [block, body] = resolve(&op);
    for (auto [operand, argument] :
         llvm::zip(op.getOperands().drop_front(isa<PullOp>(op)),
                   body->getArguments()))
      if (!argument.use_empty())
        connect(operand, block, entryOf(argument), false);
  }

  void connect(Value operand, int block, int entry, bool isSummed) {
    Operation *source = operand.getDefiningOp();
    if (isa<ParameterOp>(source) && !isBuffer(operand)) {
      program.parameters[parameters.lookup(operand)].uses.push_back(
          {block, entry});
    } else if (isa<InputOp>(source)) {
      program.ports.push_back({block, entry, 0});
    } else if (isa<MergeOp>(source)) {
      for (Value part : source->getOperands())
        connect(part, block, entry, true);
    } else if (isa<func::CallOp, PullOp>(source) &&
               !source->hasAttr(kSetupAttr)) {
      program.transfers.push_back({resolve(source).first, block,
                                   tensorOf(returnedAs(operand)), entry, 0,
                                   isSummed});
    }
  }

  /// A block that gives nothing but the loss can run in its backward pass. Its
  /// loop is that of its last GEMM.
  void readRowLoop(func::CallOp call) {
    func::FuncOp callee = calleeOf(call);
    auto products = llvm::to_vector(callee.getOps<EinsumOp>());
    if (!program.train || products.empty() || call.getNumResults() != 2 ||
        !call.getResult(0).hasOneUse() ||
        llvm::count_if(program.blocks, [&](const planner::Block &block) {
          return block.routine == routines.lookup(callee);
        }) > 1)
      return;
    std::optional<RowLoop> loop = findRowLoop(products.back());
    if (!loop || llvm::any_of(loop->ops, [&](Operation *op) {
          return program.ops[ops.lookup(op)].copiesOperands;
        }))
      return;
    program.rowLoop.product = ops.lookup(products.back());
    for (Operation *op : loop->ops)
      program.rowLoop.ops.push_back(ops.lookup(op));
    for (auto [tensor, dims] : loop->rowDims)
      program.rowLoop.rowDims[tensors.lookup(tensor)] = dims;
  }

  func::FuncOp main;
  MeshOp mesh;
  SymbolTable symbols;
  DimensionTags tags;
  ModuleProgram read;
  planner::Program &program = read.program;
  DenseMap<Operation *, int> routines, blocks, ops;
  DenseMap<Value, int> tensors;
  DenseMap<Value, size_t> parameters;
  DenseMap<Attribute, int> decisions;
  DenseSet<std::tuple<int, Attribute, Block *>> reads;
};

} // namespace

FailureOr<ModuleProgram> readProgram(ModuleOp module) {
  func::FuncOp main = getMain(module);
  if (!main || llvm::none_of(main.front(), [](Operation &op) {
        return op.hasAttr(kLayerAttr);
      }))
    return module.emitError(
        "the module has no layers; run --kerf-prepare before planning");
  return ProgramReader(module).run();
}

} // namespace kerf
