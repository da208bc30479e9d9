#include "dialects/graph/ExpertOps.h"
#include "passes/Passes.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_CHECKMODEL
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// Ops in one block once its calls are inlined. Real blocks have about a
/// hundred.
constexpr int64_t kMostInlinedOps = 100'000;
constexpr size_t kDeepestCalls = 64;

class CallChecker {
public:
  explicit CallChecker(ModuleOp module) : symbols(module) {}

  /// The number of ops in `function` with its calls inlined.
  FailureOr<int64_t> check(func::FuncOp function) {
    if (auto known = sizes.find(function); known != sizes.end())
      return known->second;
    if (!function.getBody().hasOneBlock())
      return function.emitError()
             << "@" << function.getName() << " needs a body of one block";
    if (!active.insert(function).second)
      return function.emitError()
             << "@" << function.getName() << " calls itself";
    if (active.size() > kDeepestCalls)
      return refuseDepth(function);
    for (Type type : function.getArgumentTypes())
      if (!isa<RankedTensorType>(type) || !hasSupportedShape(type))
        return function.emitError()
               << "@" << function.getName() << " takes " << type
               << "; a model's functions take tensors of static shape";

    int64_t size = 0;
    for (Operation &op : function.front().without_terminator()) {
      FailureOr<int64_t> added = check(op);
      if (failed(added))
        return failure();
      size += *added;
    }
    // A callee that was checked before adds nothing to `active`.
    size_t depth = 1;
    for (auto call : function.getOps<func::CallOp>())
      depth =
          std::max(depth, 1 + depths.lookup(symbols.lookup(call.getCallee())));
    if (depth > kDeepestCalls)
      return refuseDepth(function);
    depths[function] = depth;
    if (size > kMostInlinedOps && function.getName() != "main")
      return function.emitError()
             << "@" << function.getName() << " has more than "
             << kMostInlinedOps << " ops once its calls are inlined";
    active.erase(function);
    return sizes[function] = size;
  }

private:
  static LogicalResult refuseDepth(func::FuncOp function) {
    return function.emitError()
           << "calls nest more than " << kDeepestCalls << " deep";
  }

  FailureOr<int64_t> check(Operation &op) {
    if (auto call = dyn_cast<func::CallOp>(op))
      return check(symbols.lookup<func::FuncOp>(call.getCallee()));
    if (!isa_and_nonnull<GraphDialect>(op.getDialect()) ||
        isa<ShareOp, MergeOp, AccumulateOp, PullbackOp, PullOp, UpdateOp,
            RouteOp, DispatchOp, CombineOp, GroupedEinsumOp, ExchangeRowsOp,
            KeyOp>(op))
      return op.emitOpError(
          "cannot be in a model, which is made of forward graph ops and calls");
    for (Value result : op.getResults())
      if (typeOf(result).getEncoding())
        return op.emitOpError(
            "has a sharding in its type; the planner chooses those");
    return 1;
  }

  SymbolTable symbols;
  DenseMap<Operation *, int64_t> sizes;
  DenseMap<Operation *, size_t> depths;
  SmallPtrSet<Operation *, 8> active;
};

template <typename Op>
LogicalResult checkDistinctNames(func::FuncOp main) {
  llvm::StringSet<> names;
  for (Op op : main.getOps<Op>())
    if (!names.insert(op.getName()).second)
      return op.emitOpError() << "repeats the name \"" << op.getName() << '"';
  return success();
}

LogicalResult checkInputs(func::FuncOp main) {
  llvm::StringMap<InputOp> inputs;
  for (InputOp input : main.getOps<InputOp>())
    inputs[input.getName()] = input;
  for (InputOp input : main.getOps<InputOp>())
    if (std::optional<StringRef> name = input.getDefaultInput()) {
      InputOp other = inputs.lookup(*name);
      if (!other || other.getType() != input.getType() ||
          other.getDefaultInput())
        return input.emitOpError() << "defaults to \"" << *name
                                   << "\", which must be an input of the same "
                                      "type with no default_input";
    }
  return checkDistinctNames<InputOp>(main);
}

LogicalResult checkPins(ModuleOp module, func::FuncOp main) {
  auto meshes = llvm::to_vector(main.getOps<MeshOp>());
  if (meshes.size() > 1)
    return meshes[1].emitError("a model has one mesh; give it all the axes");
  return failure(module
                     .walk([&](PinOp pin) -> WalkResult {
                       return LogicalResult(pin.getStrategy(
                           meshes.empty() ? nullptr : meshes.front()));
                     })
                     .wasInterrupted());
}

/// The elements of a view: from `offset`, along (stride, size) pairs, the
/// widest first.
struct Lattice {
  int64_t offset;
  ArrayRef<std::pair<int64_t, int64_t>> dims;

  int64_t last() const {
    int64_t last = offset;
    for (auto [stride, size] : dims)
      last += stride * (size - 1);
    return last;
  }
};

bool overlap(Lattice a, Lattice b) {
  if (a.last() < b.offset || b.last() < a.offset)
    return false;
  if (a.dims.empty() && b.dims.empty())
    return true;
  if (a.dims.empty() || (!b.dims.empty() && a.dims.front() < b.dims.front()))
    std::swap(a, b);
  // Only the slices of `a` within the reach of `b` can meet it.
  auto [stride, size] = a.dims.front();
  for (int64_t i = std::max<int64_t>(0, (b.offset - a.offset) / stride);
       i < size && a.offset + i * stride <= b.last(); ++i)
    if (overlap({a.offset + i * stride, a.dims.drop_front()}, b))
      return true;
  return false;
}

bool overlap(ParameterOp a, ParameterOp b) {
  return overlap({a.getView().offset, a.getSortedStrides()},
                 {b.getView().offset, b.getSortedStrides()});
}

/// Parameters with one name must be disjoint views that make up one tensor.
LogicalResult checkParameters(func::FuncOp main) {
  llvm::StringMap<SmallVector<ParameterOp>> byName;
  for (ParameterOp parameter : main.getOps<ParameterOp>()) {
    CheckpointView view = parameter.getView();
    if (parameter->hasAttr(kStackedAttr) &&
        (!parameter.getName().contains("{}") || parameter.getStoredShape() ||
         view.storedShape.empty()))
      return parameter.emitOpError()
             << "is " << kStackedAttr
             << ", so it needs a first dimension, {} in its name, and no `of`";
    for (ParameterOp other : byName[parameter.getName()])
      if (other.getView().storedShape != view.storedShape ||
          overlap(parameter, other))
        return parameter.emitOpError()
               << "overlaps another view of \"" << parameter.getName()
               << "\"; to tie a weight, use one parameter twice";
    byName[parameter.getName()].push_back(parameter);
  }
  for (ParameterOp parameter : main.getOps<ParameterOp>()) {
    int64_t viewed = 0, stored = elementsOf(parameter.getView().storedShape);
    for (ParameterOp part : byName[parameter.getName()])
      viewed += part.getType().getNumElements();
    if (viewed != stored)
      return parameter.emitOpError()
             << "and its namesakes view " << viewed << " of the " << stored
             << " elements of \"" << parameter.getName() << '"';
  }
  return success();
}

/// The inputs that `sinks` depend on, taking a call to need all of its
/// operands.
template <typename Op>
DenseSet<Operation *> findInputs(ArrayRef<Op> sinks) {
  llvm::SetVector<Operation *> ops;
  for (Op sink : sinks)
    ops.insert(sink);
  DenseSet<Operation *> inputs;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (isa<InputOp>(ops[i]))
      inputs.insert(ops[i]);
    for (Value operand : ops[i]->getOperands())
      ops.insert(operand.getDefiningOp());
  }
  return inputs;
}

/// Nobody should have to supply a target in order to get a prediction.
void dropLossThatNeedsTargets(LossOp loss, ArrayRef<OutputOp> outputs) {
  DenseSet<Operation *> needed = findInputs(outputs);
  bool needsTargets = false;
  for (Operation *op : findInputs<LossOp>(loss)) {
    auto input = cast<InputOp>(op);
    if (needed.contains(op) || input.getDefaultInput() ||
        input.getDefaultValue())
      continue;
    // It stays, so that a file made for training still works.
    input.setDefaultValueAttr(Builder(op).getF64FloatAttr(0));
    needsTargets = true;
  }
  if (needsTargets)
    loss.erase();
}

struct CheckModel : impl::CheckModelBase<CheckModel> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  LogicalResult run(ModuleOp module) {
    func::FuncOp main = getMain(module);
    if (!main)
      return module.emitError("a model needs a func.func @main()");
    if (main.getNumArguments() != 0 || main.getNumResults() != 0)
      return main.emitError(
          "@main must have no arguments and no results; use graph.input, "
          "graph.loss and graph.output");
    CallChecker calls(module);
    for (Operation &op : *module.getBody()) {
      if (!isa<func::FuncOp>(op))
        return op.emitOpError(
            "cannot be in a model, which is a module of functions");
      if (failed(calls.check(cast<func::FuncOp>(op))))
        return failure();
    }
    if (failed(checkInputs(main)) || failed(checkParameters(main)) ||
        failed(checkDistinctNames<OutputOp>(main)))
      return failure();

    if (failed(checkPins(module, main)))
      return failure();

    auto losses = llvm::to_vector(main.getOps<LossOp>());
    auto outputs = llvm::to_vector(main.getOps<OutputOp>());
    if (losses.size() > 1)
      return losses[1].emitError("a model has one loss; add them up");
    if (losses.empty() && (train || outputs.empty()))
      return main.emitError(
          outputs.empty()
              ? "the model has neither a graph.loss nor a graph.output"
              : "training needs a graph.loss; add one, or use --mode forward");
    if (!train)
      main.walk([](AssignOp assign) { assign.erase(); });
    if (train)
      for (OutputOp output : outputs)
        output.erase();
    else if (!losses.empty() && !outputs.empty())
      dropLossThatNeedsTargets(losses.front(), outputs);
    return success();
  }
};

} // namespace
} // namespace kerf
