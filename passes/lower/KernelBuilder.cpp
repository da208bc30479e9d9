#include "passes/lower/KernelBuilder.h"
#include "dialects/graph/Windows.h"
#include "passes/lower/Columns.h"
#include "passes/lower/Epilogue.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kerf {

using namespace graph;

Value Fusion::valueOf(Operation *member) {
  return isa<dist::AccumulateOp, dist::InsertOp>(member) ? member->getOperand(0)
                                                         : member->getResult(0);
}

std::optional<LoopMap> Fusion::loopsOf(OpOperand &use,
                                       const LoopMap &owner) const {
  Operation *op = use.getOwner();
  if (isa<dist::AccumulateOp, dist::InsertOp>(op))
    return use.getOperandNumber() == 0 ? std::optional(owner) : std::nullopt;
  if (isa<SliceOp, TakeOp, EmbeddingOp, WindowsOp>(op) &&
      use.getOperandNumber() == 0)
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
  /// Loops that move it too, and by how many elements.
  SmallVector<std::pair<int, int64_t>> steps = {};
};

/// The loops along `indices`, given those along `known`; -1 for any other.
LoopMap loopsAlong(StringRef indices, StringRef known, const LoopMap &map) {
  return llvm::map_to_vector<4>(indices, [&](char index) {
    return known.contains(index) ? map[known.find(index)] : -1;
  });
}

/// To nearest, and ties to even, as a store does.
Scalar roundToBFloat16(Scalar x) {
  Builder types(x.get().getContext());
  Scalar bits = x.build<arith::BitcastOp>(types.getI32Type(), x.get());
  Scalar odd = bits.build<arith::ShRUIOp>(bits.get(), bits.like(16).get()) &
               bits.like(1);
  bits = (0x7fff + bits + odd) & bits.like(-0x10000);
  return select(compare(Predicate::Eq, x, x),
                bits.build<arith::BitcastOp>(types.getF32Type(), bits.get()),
                x);
}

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
    for (const auto &[member, map] : fusion.members)
      if (!guard && member->hasAttr(kGuardAttr))
        guard = evaluate(member->getOpOperand(0), map).get();
    // Every load comes before any store, since a buffer may be updated in
    // place.
    SmallVector<Scalar> values;
    for (const auto &[member, map] : llvm::reverse(fusion.members)) {
      values.push_back(evaluate(Fusion::valueOf(member), map));
      if (auto accumulate = dyn_cast<dist::AccumulateOp>(member);
          accumulate && !member->hasAttr(kOverwritesAttr))
        values.back() =
            load(accumulate.getBuffer(), shapeOf(accumulate.getValue()), map) +
            values.back();
    }
    for (auto [entry, value] :
         llvm::zip(llvm::reverse(fusion.members), values)) {
      const auto &[member, map] = entry;
      Shape shape = shapeOf(Fusion::valueOf(member));
      if (auto insert = dyn_cast<dist::InsertOp>(member)) {
        Columns columns(insert);
        store(value, argumentFor(columns.whole), columns.strides(shape), map,
              {columns.start});
      } else if (Value target = targetOf(member)) {
        store(value, target, denseStrides(shape), map);
      }
    }
    return std::move(kernel);
  }

  Kernel writeScatter(ScatterOp scatter, Value buffer) && {
    IndexSpec spec = scatter.getIndices();
    LoopMap rows = llvm::to_vector<4>(
        llvm::seq<int>(static_cast<int>(fusion.loops.size())));
    Scalar id = evaluate(scatter.getIds(),
                         loopsAlong(spec.operands[1], spec.operands[0], rows));
    Shape table = shapeOf(scatter);
    LoopMap kept = loopsAlong(spec.results[0], spec.operands[0], rows);
    Displacement row = atPosition(table, kept, id);
    Scalar sum =
        load(buffer, table, kept, row) + evaluate(scatter.getRows(), rows);
    store(sum, argumentFor(buffer), denseStrides(table), kept, row);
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
  DenseI64ArrayAttr stridesOf(const Shape &dims, const LoopMap &map,
                              const Displacement &at) {
    Shape strides(fusion.loops.size());
    for (auto [loop, stride] : llvm::zip(map, dims))
      if (loop >= 0)
        strides[loop] = stride;
    for (auto [loop, step] : at.steps)
      strides[loop] += step;
    return builder.getDenseI64ArrayAttr(strides);
  }

  IntegerAttr attributeIf(bool isPresent, int64_t value) {
    return isPresent ? builder.getI64IntegerAttr(value) : nullptr;
  }

  Value maskOf(const Displacement &at) {
    if (!guard || !at.mask)
      return guard ? guard : at.mask;
    return (Scalar(builder, guard) & Scalar(builder, at.mask)).get();
  }

  Scalar load(Value input, const Shape &shape, const LoopMap &map,
              const Displacement &at = {}) {
    Columns columns(input);
    Value buffer = argumentFor(columns.whole);
    int64_t offset = columns.start + at.offset;
    return {builder, builder.create<exec::LoadOp>(
                         location, exec::getScalarType(buffer.getType()),
                         buffer, stridesOf(columns.strides(shape), map, at),
                         attributeIf(offset, offset), at.row,
                         attributeIf(bool(at.row), at.rowStride), maskOf(at))};
  }

  void store(Scalar value, Value buffer, const Shape &strides,
             const LoopMap &map, const Displacement &at = {}) {
    builder.create<exec::StoreOp>(
        location, value.get(), buffer, stridesOf(strides, map, at),
        attributeIf(at.offset, at.offset), at.row,
        attributeIf(bool(at.row), at.rowStride), maskOf(at));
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
    if (!isComputed)
      return computed[key] = load(tensor, shapeOf(tensor), map);
    Scalar value = compute(op, map);
    return computed[key] =
               op->hasAttr(kRoundsAttr) ? roundToBFloat16(value) : value;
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
    if (auto windows = dyn_cast<WindowsOp>(op))
      return compute(windows, map);
    if (isa<TakeOp, EmbeddingOp>(op))
      return lookUp(cast<FactorOp>(op), map);
    SmallVector<Scalar> operands;
    for (OpOperand &use : op->getOpOperands())
      operands.push_back(evaluate(use, map));
    return cast<ElementwiseOp>(op).computeElement(operands);
  }

  /// To `position` along the dimension that has no loop, if there is such an
  /// element.
  static Displacement atPosition(const Shape &shape, const LoopMap &map,
                                 Scalar position) {
    size_t dim = llvm::find(map, -1) - map.begin();
    return {0, position.get(), denseStrides(shape)[dim],
            isWithin(position, shape[dim]).get()};
  }

  Scalar lookUp(FactorOp op, const LoopMap &map) {
    IndexSpec spec = op.getIndices();
    Value table = op->getOperand(0);
    LoopMap kept = loopsAlong(spec.operands[0], spec.results[0], map);
    return load(
        table, shapeOf(table), kept,
        atPosition(shapeOf(table), kept, evaluate(op->getOpOperand(1), map)));
  }

  Scalar compute(WindowsOp op, const LoopMap &map) {
    IndexSpec spec = IndexSpec::parse(op.getSpec());
    const std::string &from = spec.operands[0], &to = spec.results[0];
    Shape shape = shapeOf(op.getInput()), strides = denseStrides(shape);
    LoopMap kept = loopsAlong(from, to, map);
    Displacement at;
    at.rowStride = strides[from.find_last_of(op.getAlong().str())];
    std::optional<Scalar> isInside, row;
    for (const Window &window : windowsOf(op)) {
      size_t dim = from.find(window.index);
      SmallVector<std::pair<int, int64_t>> steps = {
          {std::exchange(kept[dim], -1), window.stride}};
      if (window.tap != kNoFactor)
        steps.emplace_back(map[to.find(window.tap)], window.dilation);
      Scalar position =
          Scalar::constant(builder, location, builder.getI32Type(),
                           static_cast<double>(-window.padding));
      for (auto [loop, step] : steps)
        position = position + index(loop) * static_cast<double>(step);
      Scalar exists = isWithin(position, shape[dim] * window.spacing);
      if (window.spacing == 1) {
        // The address stays affine in the loops, so a run is one vector load.
        at.offset -= window.padding * strides[dim];
        for (auto [loop, step] : steps)
          at.steps.emplace_back(loop, step * strides[dim]);
      } else {
        auto spacing = static_cast<double>(window.spacing);
        Scalar element = position / position.like(spacing);
        exists = exists & compare(Predicate::Eq, element * spacing, position);
        int64_t rowsApart = strides[dim] / at.rowStride;
        Scalar rows = element * static_cast<double>(rowsApart);
        row = row ? *row + rows : rows;
        at.row = row->get();
      }
      isInside = isInside ? *isInside & exists : exists;
      at.mask = isInside->get();
    }
    return loadOr(op.getFill(), op.getInput(), kept, at);
  }

  /// The fill stands in where the displacement's mask is false.
  Scalar loadOr(const APFloat &fill, Value input, const LoopMap &map,
                const Displacement &at) {
    Scalar value = load(input, shapeOf(input), map, at);
    return fill.isZero() ? value
                         : select({builder, at.mask}, value,
                                  value.like(fill.convertToDouble()));
  }

  Scalar compute(SliceOp slice, const LoopMap &map) {
    Shape shape = shapeOf(slice.getInput());
    int64_t dim = slice.getDimAttr().getInt(),
            start = slice.getStartAttr().getInt();
    int64_t stride = Columns(slice.getInput()).strides(shape)[dim];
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
    at.mask = isWithin(position, shape[dim]).get();
    return loadOr(slice.getFill(), slice.getInput(), map, at);
  }

  const Fusion &fusion;
  Location location;
  OpBuilder builder;
  Kernel kernel;
  Block *body;
  /// Null if every point counts.
  Value guard;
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
  IndexSpec spec = scatter.getIndices();
  for (auto [loop, index] : llvm::enumerate(spec.operands[0]))
    if (!llvm::is_contained(spec.results[0], index))
      nest.reduce.push_back(static_cast<int64_t>(loop));
  return KernelWriter(nest, scatter.getLoc(), /*isSerial=*/true)
      .writeScatter(scatter, buffer);
}

} // namespace kerf
