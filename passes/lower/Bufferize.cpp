#include "dialects/exec/CommandOps.h"
#include "dialects/graph/ExpertOps.h"
#include "passes/Passes.h"
#include "passes/lower/Columns.h"
#include "passes/lower/Destinations.h"
#include "passes/lower/Epilogue.h"
#include "passes/lower/GemmLayout.h"
#include "passes/lower/SummaSteps.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_BUFFERIZE
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// One variable for each index or constant, whichever functions use it.
class SharedVariables {
public:
  explicit SharedVariables(ModuleOp module)
      : symbols(module), mesh(dist::meshOf(module)) {}

  dist::VariableOp get(dist::Role role, Attribute source, Type tensor) {
    dist::VariableOp &variable = variables[source];
    if (variable)
      return variable;
    variable =
        dist::declareVariable(symbols, stringifyRole(role), role, tensor);
    variable.setSourceAttr(source);
    if (auto axes = dyn_cast<dist::AxesAttr>(source);
        axes && usesAxis(axes.getValue(), kMicroAxis))
      variable.setSlots(mesh.sizeOf(kMicroAxis));
    return variable;
  }

private:
  SymbolTable symbols;
  Mesh mesh;
  DenseMap<Attribute, dist::VariableOp> variables;
};

/// Writes each op's commands before it, and then erases the ops on tensors.
class Bufferizer {
public:
  Bufferizer(func::FuncOp function, SharedVariables &shared,
             const DestinationFinder &finder)
      : function(function), body(function.front()),
        builder(function.getContext()), shared(shared), finder(finder) {}

  LogicalResult run() {
    for (unsigned i = 0; i < function.getNumArguments(); ++i)
      buffers[body.getArgument(i)] = addArgument(body.getArgument(i).getType());
    for (Type type : function.getResultTypes())
      resultBuffers.push_back(addArgument(type));
    destinations = finder.find(body, resultBuffers);

    SmallVector<Operation *> done;
    for (Operation &op : llvm::make_early_inc_range(body)) {
      builder.setInsertionPoint(&op);
      location = op.getLoc();
      if (Value result = findResultFilling(&op)) {
        buffers[op.getResult(0)] = result;
        done.push_back(&op);
        continue;
      }
      if (isa<dist::RefOp, dist::ZeroOp, exec::AllocOp, exec::ViewOp,
              exec::CollectiveOp, exec::WaitOp>(op)) {
        op.setOperands(buffersOf(op.getOperands()));
        continue;
      }
      if (failed(convert(&op)))
        return failure();
      done.push_back(&op);
    }
    for (Operation *op : llvm::reverse(done))
      op->erase();
    body.eraseArguments(0, function.getNumArguments());
    function.removeArgAttrsAttr();
    function.removeResAttrsAttr();
    updateSignature(function);
    return success();
  }

private:
  Value addArgument(Type type) {
    return body.addArgument(dist::bufferTypeOf(type), function.getLoc());
  }

  Value bufferOf(Value value) {
    Value buffer = buffers.lookup(value);
    return buffer ? buffer : value;
  }

  SmallVector<Value> buffersOf(ValueRange values) {
    return llvm::map_to_vector(values,
                               [&](Value value) { return bufferOf(value); });
  }

  Value allocate(Type tensor) {
    return builder.create<exec::AllocOp>(location, dist::bufferTypeOf(tensor));
  }

  /// A temporary buffer that is filled and then returned is the result's own.
  Value findResultFilling(Operation *op) {
    if (!isa<exec::AllocOp>(op))
      return nullptr;
    auto loads =
        llvm::filter_to_vector(op->getUsers(), llvm::IsaPred<dist::LoadOp>);
    Value destination = loads.size() == 1
                            ? destinations.lookup(loads[0]->getResult(0))
                            : nullptr;
    return llvm::is_contained(resultBuffers, destination) ? destination
                                                          : nullptr;
  }

  /// The buffer that an op's result is to be written to.
  Value place(Value result) {
    Value destination = destinations.lookup(result);
    return buffers[result] =
               destination ? bufferOf(destination) : allocate(result.getType());
  }

  /// An op's operands, and then places for its results.
  SmallVector<Value> argumentsOf(Operation *op) {
    SmallVector<Value> arguments = buffersOf(op->getOperands());
    for (Value result : op->getResults())
      arguments.push_back(place(result));
    return arguments;
  }

  void copy(Value value, Value target) {
    if (bufferOf(value) != target)
      builder.create<exec::CopyOp>(location, bufferOf(value), target);
  }

  LogicalResult convert(Operation *source) {
    bool isKnown = true;
    llvm::TypeSwitch<Operation *>(source)
        .Case<ReshapeOp, dist::LoadOp>(
            [&](auto op) { buffers[op] = bufferOf(op->getOperand(0)); })
        .Case([&](dist::IndexOp op) {
          bind(op, dist::Role::Index, op.getAxes());
        })
        .Case([&](ConstantOp op) {
          bind(op, dist::Role::Constant, op.getValue());
        })
        .Case([&](KeyOp op) {
          bind(op.getFirst(), dist::Role::Seed, builder.getUnitAttr());
          bind(op.getSecond(), dist::Role::Constant,
               DenseElementsAttr::get(typeOf(op.getSecond()),
                                      Attribute(op.getSiteAttr())));
        })
        .Case([&](dist::StoreOp op) {
          copy(op.getValue(), bufferOf(op.getBuffer()));
        })
        .Case([&](dist::AccumulateOp op) {
          Operation *einsum = op.getValue().getDefiningOp();
          if (!(isKnown = einsum && canAccumulate(einsum)))
            return;
          Attribute overwrites = op->getAttr(kOverwritesAttr);
          multiply(einsum, bufferOf(op.getBuffer()), !overwrites);
          if (overwrites && isa<EinsumOp>(einsum))
            op->getPrevNode()->setAttr(kOverwritesAttr, overwrites);
        })
        .Case<EinsumOp, GroupedEinsumOp, dist::SummaOp>([&](Operation *op) {
          bool isAccumulated =
              op->hasOneUse() && isa<dist::AccumulateOp>(*op->user_begin());
          auto summa = dyn_cast<dist::SummaOp>(op);
          isKnown = (isa<GroupedEinsumOp>(op) || matchGemm(op)) &&
                    (!summa || summa.getResultAxes() || canAccumulate(op));
          if (isKnown && !isAccumulated && !multiplyAndAdd(op))
            multiply(op, place(op->getResult(0)), /*accumulate=*/false);
        })
        .Case([&](AddOp op) { isKnown = buffers.contains(op); })
        .Case([&](dist::PartOp op) {
          buffers[op] =
              Columns(op).createView(builder, bufferOf(op.getWhole()));
        })
        .Case([&](dist::InsertOp op) { isKnown = isWrittenInPlace(op); })
        .Case([&](AttentionOp op) {
          Shape q = shapeOf(op.getQ());
          Value statistic =
              op.getStatistic()
                  ? place(op.getStatistic())
                  : allocate(RankedTensorType::get(ArrayRef(q).drop_back(),
                                                   builder.getF32Type()));
          attention(op, place(op.getResult()), statistic, {});
        })
        .Case([&](AttentionGradOp op) {
          attention(op, bufferOf(op.getOut()), bufferOf(op.getStatistic()),
                    {bufferOf(op.getDOut()), placeGradient(op.getDq()),
                     placeGradient(op.getDk()), placeGradient(op.getDv())});
        })
        .Case<dist::AllReduceOp, dist::AllGatherOp, dist::ReduceScatterOp,
              dist::AllToAllOp>([&](auto op) { collective(op); })
        .Case([&](ExchangeRowsOp op) {
          auto exchange = builder.create<exec::CollectiveOp>(
              location, "all_to_all", /*max=*/false, bufferOf(op.getInput()),
              place(op), op.getAxes());
          exchange.getUsedMutable().assign(
              {bufferOf(op.getSent()), bufferOf(op.getReceived())});
          exchange.setRowsAttr(op.getRowsAttr());
        })
        .Case([&](dist::PermuteOp op) {
          builder
              .create<exec::CollectiveOp>(location, "permute", /*max=*/false,
                                          bufferOf(op.getInput()), place(op),
                                          op.getFrom())
              .setToAttr(op.getTo());
        })
        .Case([&](exec::ApplyOp op) {
          builder.create<exec::LaunchOp>(location, op.getKernelAttr(),
                                         argumentsOf(op));
        })
        .Case([&](func::CallOp op) {
          builder.create<func::CallOp>(location, op.getCalleeAttr(),
                                       TypeRange(), argumentsOf(op));
        })
        .Case([&](func::ReturnOp op) {
          for (auto [value, buffer] :
               llvm::zip(op.getOperands(), resultBuffers))
            copy(value, buffer);
          builder.create<func::ReturnOp>(location);
        })
        .Default([&](Operation *) { isKnown = false; });
    if (!isKnown)
      return source->emitOpError(
          "is no command; run --exec-pack-operands and --exec-fuse first");
    return success();
  }

  void bind(Value tensor, dist::Role role, Attribute source) {
    buffers[tensor] =
        dist::createRef(builder, shared.get(role, source, tensor.getType()));
  }

  void multiply(Operation *einsum, Value product, bool accumulate) {
    SmallVector<Value> arguments = buffersOf(einsum->getOperands());
    arguments.push_back(product);
    if (auto summa = dyn_cast<dist::SummaOp>(einsum))
      createSummaSteps(builder, summa, arguments, accumulate);
    else if (isa<GroupedEinsumOp>(einsum))
      createGroupedGemm(builder, einsum, arguments, accumulate);
    else
      createGemm(builder, einsum, arguments, accumulate);
  }

  /// Says whether the einsum has an epilogue, and so has become a command.
  bool multiplyAndAdd(Operation *einsum) {
    SmallVector<EpilogueSum, 2> sums = markedEpilogueOf(einsum);
    if (sums.empty() || !isa<EinsumOp>(einsum))
      return false;
    SmallVector<Value> arguments = buffersOf(einsum->getOperands());
    arguments.push_back(place(sums.back().product->getOwner()->getResult(0)));
    exec::GemmOp gemm = createGemm(builder, einsum, arguments, false);
    for (const EpilogueSum &sum : sums) {
      (sum.isBias ? gemm.getBiasMutable() : gemm.getAddendMutable())
          .assign(bufferOf(sum.term));
      buffers[sum.product->getOwner()->getResult(0)] = arguments.back();
    }
    return true;
  }

  /// The columns that attention reads an operand from, or writes a result to.
  static Columns columnsOf(Value tensor) {
    for (Operation *user : tensor.getUsers())
      if (auto insert = dyn_cast<dist::InsertOp>(user);
          insert && isWrittenInPlace(insert))
        return Columns(insert);
    return Columns(tensor);
  }

  Value placeGradient(Value gradient) {
    Columns columns = columnsOf(gradient);
    return columns.whole == gradient
               ? place(gradient)
               : columns.createView(builder, bufferOf(columns.whole));
  }

  template <typename Op>
  void attention(Op op, Value out, Value statistic, ArrayRef<Value> gradients) {
    Shape q = shapeOf(op.getQ()), k = shapeOf(op.getK());
    Shape sizes = {q[0], q[1], k[1], k[2], q.size() > 4 ? q[3] : 1, q.back()};
    auto optional = [&](Value x) { return x ? bufferOf(x) : Value(); };
    int64_t valueSize = shapeOf(op.getV()).back();
    SmallVector<Value> heads = {op.getQ(), op.getK(), op.getV()};
    if (!gradients.empty())
      llvm::append_range(heads, op->getResults());
    Shape strides;
    for (Value tensor : heads)
      strides.push_back(
          columnsOf(tensor).whole == tensor ? 0 : columnsOf(tensor).stride);
    builder.create<exec::AttentionOp>(
        location, bufferOf(op.getQ()), bufferOf(op.getK()), bufferOf(op.getV()),
        out, statistic, optional(op.getMask()), optional(op.getSeeds()),
        gradients, sizes, op.getScale(), op.getCausal(),
        valueSize == q.back() ? nullptr : builder.getI64IntegerAttr(valueSize),
        op.getWindowAttr(), op.getSoftcapAttr(),
        op.getSeeds() ? op.getDropoutAttr() : nullptr, op.getFoldedAttr(),
        strides == Shape(strides.size())
            ? nullptr
            : builder.getDenseI64ArrayAttr(strides));
  }

  template <typename Op>
  void collective(Op op) {
    Value source = bufferOf(op.getInput());
    bool isMax = false;
    if constexpr (requires { op.getReduction(); })
      isMax = op.getReduction() == dist::Reduction::Max;
    DenseI64ArrayAttr stages;
    if constexpr (std::is_same_v<Op, dist::AllReduceOp>) {
      stages = op.getStagesAttr();
      if (isDisposable(op.getInput()))
        destinations.try_emplace(op, source);
    }
    builder.create<exec::CollectiveOp>(location, op->getName().stripDialect(),
                                       isMax, source, place(op), op.getAxes(),
                                       stages);
  }

  func::FuncOp function;
  Block &body;
  OpBuilder builder;
  Location location = function.getLoc();
  SharedVariables &shared;
  const DestinationFinder &finder;
  DenseMap<Value, Value> buffers, destinations;
  SmallVector<Value> resultBuffers;
};

struct Bufferize : impl::BufferizeBase<Bufferize> {
  void runOnOperation() override {
    SharedVariables shared(getOperation());
    DestinationFinder finder(getOperation());
    // `@main` holds only the declarations of inputs and parameters by now.
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (function.getName() != "main" &&
          failed(Bufferizer(function, shared, finder).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace kerf
