#include "passes/lower/KernelBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kerf {

using namespace graph;

Value Fusion::valueOf(Operation *member) {
  return isa<dist::AccumulateOp>(member) ? member->getOperand(0)
                                         : member->getResult(0);
}

std::optional<LoopMap> Fusion::loopsOf(OpOperand &use,
                                       const LoopMap &owner) const {
  Operation *op = use.getOwner();
  if (isa<dist::AccumulateOp>(op))
    return use.getOperandNumber() == 0 ? std::optional(owner) : std::nullopt;
  if (isa<SliceOp, TakeOp, EmbeddingOp>(op) && use.getOperandNumber() == 0)
    return std::nullopt;
  IndexSpec spec = cast<FactorOp>(op).getIndices();
  LoopMap map;
  const int64_t *nextReduced = reduce.begin();
  for (char index : spec.operands[use.getOperandNumber()]) {
    size_t at = spec.results[0].find(index);
    map.push_back(at != std::string::npos ? owner[at]
                                          : static_cast<int>(*nextReduced++));
  }
  return map;
}

namespace {

/// Where an element lies, beyond the strides of the loops.
struct Displacement {
  int64_t offset = 0;
  Value row = nullptr;
  int64_t rowStride = 0;
  Value mask = nullptr;
};

class KernelWriter {
public:
  KernelWriter(const Fusion &fusion, Location location, bool isSerial = false)
      : fusion(fusion), location(location), builder(location.getContext()) {
    kernel.op = builder.create<exec::KernelOp>(
        location, builder.getStringAttr("kernel"),
        builder.getDenseI64ArrayAttr(fusion.loops),
        fusion.reduce.empty() ? nullptr
                              : builder.getDenseI64ArrayAttr(fusion.reduce),
        isSerial ? builder.getUnitAttr() : nullptr);
    body = builder.createBlock(&kernel.op->getRegion());
  }

  Kernel writeFusion() && {
    // Every load comes before any store, since a buffer may be updated in
    // place.
    SmallVector<Scalar> values;
    for (const auto &[member, map] : llvm::reverse(fusion.members)) {
      values.push_back(evaluate(Fusion::valueOf(member), map));
      if (auto accumulate = dyn_cast<dist::AccumulateOp>(member))
        values.back() =
            load(accumulate.getBuffer(), shapeOf(accumulate.getValue()), map) +
            values.back();
    }
    for (auto [entry, value] : llvm::zip(llvm::reverse(fusion.members), values))
      if (Value target = targetOf(entry.first))
        store(value, target, shapeOf(Fusion::valueOf(entry.first)),
              entry.second);
    return std::move(kernel);
  }

  Kernel writeScatter(ScatterOp scatter, Value buffer) && {
    LoopMap rows = llvm::to_vector<4>(
        llvm::seq<int>(static_cast<int>(fusion.loops.size())));
    Scalar id = evaluate(scatter.getIds(), LoopMap(llvm::drop_end(rows)));
    Shape table = shapeOf(scatter);
    Displacement row{0, id.get(), table[1], isWithin(id, table[0]).get()};
    LoopMap width = {-1, rows.back()};
    Scalar sum =
        load(buffer, table, width, row) + evaluate(scatter.getRows(), rows);
    store(sum, argumentFor(buffer), table, width, row);
    return std::move(kernel);
  }

private:
  /// The argument that a member's result is written to, if anything else needs
  /// it.
  Value targetOf(Operation *member) {
    if (auto accumulate = dyn_cast<dist::AccumulateOp>(member))
      return argumentFor(accumulate.getBuffer());
    Value result = member->getResult(0);
    auto outside =
        llvm::filter_to_vector(result.getUsers(), [&](Operation *user) {
          return !fusion.members.contains(user);
        });
    if (outside.empty())
      return nullptr;
    if (auto store = dyn_cast<dist::StoreOp>(outside.front());
        store && outside.size() == 1 &&
        canUpdateInPlace(store, fusion.members.lookup(member))) {
      kernel.absorbed.push_back(store);
      return argumentFor(store.getBuffer());
    }
    kernel.outputs.push_back(result);
    return body->addArgument(dist::bufferTypeOf(result.getType()), location);
  }

  /// Whether this kernel alone reads the buffer, and each point only where it
  /// writes.
  bool canUpdateInPlace(dist::StoreOp store, const LoopMap &map) const {
    bool isRead = false;
    for (Operation *user : store.getBuffer().getUsers()) {
      if (user == store)
        continue;
      if (!isa<dist::LoadOp>(user) ||
          user->getResult(0).getType() != store.getValue().getType())
        return false;
      for (OpOperand &use : user->getUses()) {
        auto member = fusion.members.find(use.getOwner());
        if (member == fusion.members.end() ||
            fusion.loopsOf(use, member->second) != map)
          return false;
        isRead = true;
      }
    }
    return isRead;
  }

  Value argumentFor(Value input) {
    if (auto view = input.getDefiningOp<dist::LoadOp>())
      input = view.getBuffer();
    unsigned index = llvm::find(kernel.inputs, input) - kernel.inputs.begin();
    if (index < kernel.inputs.size())
      return body->getArgument(index);
    kernel.inputs.push_back(input);
    return body->insertArgument(index, dist::bufferTypeOf(input.getType()),
                                location);
  }

  /// A dimension on loop -1 is addressed by a `Displacement` alone.
  DenseI64ArrayAttr stridesOf(const Shape &shape, const LoopMap &map) {
    Shape strides(fusion.loops.size());
    for (auto [loop, stride] : llvm::zip(map, denseStrides(shape)))
      if (loop >= 0)
        strides[loop] = stride;
    return builder.getDenseI64ArrayAttr(strides);
  }

  IntegerAttr attributeIf(bool isPresent, int64_t value) {
    return isPresent ? builder.getI64IntegerAttr(value) : nullptr;
  }

  Scalar load(Value input, const Shape &shape, const LoopMap &map,
              const Displacement &at = {}) {
    Value buffer = argumentFor(input);
    return {builder,
            builder.create<exec::LoadOp>(
                location, exec::getScalarType(buffer.getType()), buffer,
                stridesOf(shape, map), attributeIf(at.offset, at.offset),
                at.row, attributeIf(bool(at.row), at.rowStride), at.mask)};
  }

  void store(Scalar value, Value buffer, const Shape &shape, const LoopMap &map,
             const Displacement &at = {}) {
    builder.create<exec::StoreOp>(
        location, value.get(), buffer, stridesOf(shape, map), nullptr, at.row,
        attributeIf(bool(at.row), at.rowStride), at.mask);
  }

  Scalar index(int loop) {
    return {builder, builder.create<exec::IndexOp>(location,
                                                   builder.getI32Type(), loop)};
  }

  static Scalar isWithin(Scalar position, int64_t size) {
    return compare(Predicate::Ge, position, position.like(0)) &
           compare(Predicate::Lt, position,
                   position.like(static_cast<double>(size)));
  }

  Scalar evaluate(Value tensor, const LoopMap &map) {
    std::pair<void *, LoopMap> key(tensor.getAsOpaquePointer(), map);
    if (auto known = computed.find(key); known != computed.end())
      return known->second;
    Operation *op = tensor.getDefiningOp();
    bool isComputed =
        op && (fusion.members.contains(op) || isRecomputable(tensor));
    return computed[key] = isComputed ? compute(op, map)
                                      : load(tensor, shapeOf(tensor), map);
  }

  Scalar evaluate(OpOperand &use, const LoopMap &owner) {
    return evaluate(use.get(), *fusion.loopsOf(use, owner));
  }

  Scalar compute(Operation *op, const LoopMap &map) {
    if (auto constant = dyn_cast<ConstantOp>(op)) {
      auto splat = cast<SplatElementsAttr>(constant.getValue());
      double number = holdsFloats(constant)
                          ? splat.getSplatValue<APFloat>().convertToDouble()
                          : static_cast<double>(
                                splat.getSplatValue<APInt>().getSExtValue());
      return Scalar::constant(builder, location, elementOf(constant), number);
    }
    if (isa<IotaOp>(op))
      return index(map.front());
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      Scalar value = evaluate(op->getOpOperand(0), map);
      if (reduce.getInput().getType().getRank() == reduce.getType().getRank())
        return value;
      auto combiner = reduce.getKind() == Reduction::Max ? exec::Combiner::Max
                                                         : exec::Combiner::Sum;
      return value.build<exec::ReduceOp>(value.get().getType(), combiner,
                                         value.get());
    }
    if (auto slice = dyn_cast<SliceOp>(op))
      return compute(slice, map);
    if (auto take = dyn_cast<TakeOp>(op))
      return lookUp(take.getInput(), map, take.getDim(),
                    evaluate(take.getPositionsMutable(), map));
    if (auto embedding = dyn_cast<EmbeddingOp>(op))
      return lookUp(embedding.getTable(), {-1, map.back()}, 0,
                    evaluate(embedding.getIdsMutable(), map));
    SmallVector<Scalar> operands;
    for (OpOperand &use : op->getOpOperands())
      operands.push_back(evaluate(use, map));
    return cast<ElementwiseOp>(op).computeElement(operands);
  }

  /// The element at `position` along `dim`, or zero if there is none.
  Scalar lookUp(Value input, LoopMap map, size_t dim, Scalar position) {
    Shape shape = shapeOf(input);
    map[dim] = -1;
    return load(input, shape, map,
                {0, position.get(), denseStrides(shape)[dim],
                 isWithin(position, shape[dim]).get()});
  }

  Scalar compute(SliceOp slice, const LoopMap &map) {
    Shape shape = shapeOf(slice.getInput());
    int64_t dim = slice.getDimAttr().getInt(),
            start = slice.getStartAttr().getInt();
    int64_t stride = denseStrides(shape)[dim];
    Displacement at{start * stride, nullptr, stride};
    if (!slice.getShift() && start >= 0 &&
        start + shapeOf(slice)[dim] <= shape[dim])
      return load(slice.getInput(), shape, map, at);

    Scalar position = static_cast<double>(start) + index(map[dim]);
    if (slice.getShift()) {
      Scalar shift = evaluate(slice.getShift(), {});
      position = position + shift;
      at.row = shift.get();
    }
    Scalar isInside = isWithin(position, shape[dim]);
    at.mask = isInside.get();
    Scalar value = load(slice.getInput(), shape, map, at);
    double fill = slice.getFill().convertToDouble();
    return fill == 0 ? value : select(isInside, value, value.like(fill));
  }

  const Fusion &fusion;
  Location location;
  OpBuilder builder;
  Kernel kernel;
  Block *body;
  std::map<std::pair<void *, LoopMap>, Scalar> computed;
};

} // namespace

Kernel buildKernel(const Fusion &fusion) {
  return KernelWriter(fusion, fusion.root()->getLoc()).writeFusion();
}

Kernel buildScatterKernel(ScatterOp scatter, Value buffer) {
  // Rows that name the same id collide, so they go in order; columns go in
  // parallel.
  Fusion nest{shapeOf(scatter.getRows()), {}, {}};
  llvm::append_range(nest.reduce, llvm::seq(std::ssize(nest.loops) - 1));
  return KernelWriter(nest, scatter.getLoc(), /*isSerial=*/true)
      .writeScatter(scatter, buffer);
}

} // namespace kerf
