#include "passes/Passes.h"
#include "passes/prepare/DimensionTags.h"

#include "llvm/Support/CheckedArithmetic.h"

#include <cmath>
#include <limits>
#include <numeric>

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_SETSIZES
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

constexpr StringLiteral kFollowsAttr = "graph.follows";

/// One tag's size as the model is written, and as it is wanted.
struct Resize {
  StringRef flag, tag;
  std::optional<uint64_t> (InputOp::*tagged)();
  int64_t wanted = 0, written = 0;

  LogicalResult note(InputOp input) {
    std::optional<uint64_t> dim = (input.*tagged)();
    if (!dim)
      return success();
    int64_t size = shapeOf(input)[*dim];
    if (written && written != size)
      return input.emitOpError()
             << "has size " << size << " along the dimension that " << flag
             << " sets, but an earlier input has " << written;
    written = size;
    return checkRange(input);
  }

  LogicalResult checkRange(InputOp input) const {
    std::string name = ("graph." + tag + "_range").str();
    if (!input->hasAttr(name))
      return success();
    auto range = input->getAttrOfType<DenseI64ArrayAttr>(name);
    if (!range || range.size() != 2)
      return input.emitOpError()
             << "needs array<i64: least, most> as its " << name;
    if (!wanted || (range[0] <= wanted && wanted <= range[1]))
      return success();
    InFlightDiagnostic error = emitError(input.getLoc());
    error << flag << " cannot be " << wanted << ": the model holds only for "
          << range[0];
    if (range[1] >= std::numeric_limits<int32_t>::max())
      error << " or more";
    else if (range[0] != range[1])
      error << " to " << range[1];
    return error << "; export it with an example of the size that you need";
  }

  /// Sets a constant that stands for the tag's size.
  LogicalResult follow(ConstantOp constant) const {
    auto follows = constant->getAttrOfType<StringAttr>(kFollowsAttr);
    if (!follows || follows != tag)
      return success();
    RankedTensorType type = constant.getType();
    if (type.getRank() != 0 || !type.getElementType().isInteger(32))
      return constant.emitOpError()
             << "follows the " << tag << ", so it must be a tensor<i32>";
    if (wanted)
      constant.setValueAttr(
          DenseElementsAttr::get(type, static_cast<int32_t>(wanted)));
    constant->removeAttr(kFollowsAttr);
    return success();
  }

  /// A tagged dimension may be a multiple or a fraction of the tag's size.
  LogicalResult apply(Value tensor, int64_t &size) const {
    if (!wanted || wanted == written)
      return success();
    auto refuse = [&] {
      return emitError(tensor.getLoc()) << flag << " cannot change from "
                                        << written << " to " << wanted << ": ";
    };
    auto constant = tensor.getDefiningOp<ConstantOp>();
    if (auto parameter = tensor.getDefiningOp<ParameterOp>())
      return refuse() << "the parameter \"" << parameter.getName()
                      << "\" has that dimension";
    auto input = tensor.getDefiningOp<InputOp>();
    if (input && !(input.*tagged)())
      return refuse() << "the input \"" << input.getName()
                      << "\" has that dimension, untagged";
    if (constant && !constant.getValue().isSplat())
      return refuse() << "this constant has that dimension";
    std::optional<int64_t> scaled = llvm::checkedMul(size, wanted);
    if (!scaled || *scaled % written != 0)
      return refuse() << "a dimension of size " << size
                      << " would not scale with it";
    size = *scaled / written;
    return success();
  }
};

/// Each tensor's size is bounded by its type. These bounds keep the sums of
/// sizes that the planner takes within 64 bits.
constexpr int kMostParametersLog2 = 46, kMostElementsLog2 = 58;

/// Those of all the tensors that `function` and its callees make.
double countElements(func::FuncOp function, SymbolTable &symbols,
                     DenseMap<Operation *, double> &known) {
  if (auto [found, isNew] = known.try_emplace(function); !isNew)
    return found->second;
  double count = 0;
  for (Operation &op : function.getOps()) {
    if (auto call = dyn_cast<func::CallOp>(op))
      count += countElements(symbols.lookup<func::FuncOp>(call.getCallee()),
                             symbols, known);
    else
      for (auto type : op.getResultTypes())
        if (auto tensor = dyn_cast<RankedTensorType>(type))
          count += std::accumulate(tensor.getShape().begin(),
                                   tensor.getShape().end(), 1.0,
                                   std::multiplies<double>());
  }
  return known[function] = count;
}

LogicalResult checkTotals(ModuleOp module, func::FuncOp main) {
  double parameters = 0;
  for (ParameterOp parameter : main.getOps<ParameterOp>())
    parameters += static_cast<double>(parameter.getType().getNumElements());
  if (std::log2(parameters) > kMostParametersLog2)
    return main.emitError()
           << "the model has more than 2^" << kMostParametersLog2
           << " parameters, which is Kerf's limit";
  SymbolTable symbols(module);
  DenseMap<Operation *, double> known;
  if (std::log2(countElements(main, symbols, known)) > kMostElementsLog2)
    return main.emitError()
           << "the tensors of a step have more than 2^" << kMostElementsLog2
           << " elements, which is Kerf's limit; lower --batch or --seq";
  return success();
}

struct SetSizes : impl::SetSizesBase<SetSizes> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  LogicalResult run(ModuleOp module) {
    Resize rows{"--batch", "batch", &InputOp::getBatch, batch};
    Resize positions{"--seq", "sequence", &InputOp::getSequence, sequence};
    func::FuncOp main = getMain(module);
    for (InputOp input : main.getOps<InputOp>())
      if (failed(rows.note(input)) || failed(positions.note(input)))
        return failure();
    if (!rows.written && rows.wanted > 1)
      return main.emitError(
          "--batch needs a graph.input with a `batch` dimension");
    if (!positions.written && positions.wanted)
      return main.emitError(
          "--seq needs a graph.input with a `sequence` dimension");

    WalkResult followed = module.walk([&](ConstantOp constant) -> WalkResult {
      return failure(failed(rows.follow(constant)) ||
                     failed(positions.follow(constant)));
    });
    if (followed.wasInterrupted())
      return failure();

    SmallVector<Value> tensors;
    module.walk([&](Block *block) {
      llvm::append_range(tensors, block->getArguments());
      for (Operation &op : *block)
        llvm::append_range(tensors, op.getResults());
    });
    DimensionTags tags(module);
    for (Value tensor : tensors) {
      Shape shape = shapeOf(tensor);
      for (int64_t dim = 0; dim < std::ssize(shape); ++dim)
        if ((tags.holds(DimensionTags::Batch, tensor, dim) &&
             failed(rows.apply(tensor, shape[dim]))) ||
            (tags.holds(DimensionTags::Sequence, tensor, dim) &&
             failed(positions.apply(tensor, shape[dim]))))
          return failure();
      if (shape == shapeOf(tensor))
        continue;
      tensor.setType(typeOf(tensor).clone(shape));
      if (auto constant = tensor.getDefiningOp<ConstantOp>())
        constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                  .resizeSplat(typeOf(tensor)));
    }
    for (auto function : module.getOps<func::FuncOp>())
      updateSignature(function);
    WalkResult walk = module.walk([](ReshapeOp op) -> WalkResult {
      if (op.getInput().getType().getNumElements() ==
          op.getType().getNumElements())
        return success();
      return op.emitError(
          "--batch or --seq cannot be followed through this reshape; write the "
          "model with sizes above 1 that differ from its other dimensions");
    });
    return walk.wasInterrupted() ? failure() : checkTotals(module, main);
  }
};

} // namespace
} // namespace kerf
