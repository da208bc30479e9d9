#include "passes/partition/LocalMoves.h"
#include "passes/partition/Padding.h"

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;

class Mover {
public:
  Mover(Operation *op, Axes axes)
      : op(op), axes(std::move(axes)), builder(op), f(builder, op->getLoc()) {}

  void slice(int64_t dim) {
    Value input = op->getOperand(0);
    if (isFolded())
      return replace(
          take(input, dim, chunkPositions(f, axes, shapeOf(input)[dim])));
    int64_t chunk = shapeOf(op->getResult(0))[dim];
    Indexed device = deviceIndex(f, axes);
    Value first = f.mul(device, f.integer(chunk)).value;
    replace(f.slice(indexed(input), dim, 0, chunk, first).value);
  }

  void makePartial() {
    Indexed device = deviceIndex(f, axes);
    Indexed isFirst = f.compare(Predicate::Eq, device, f.integer(0));
    replace(f.select(isFirst, indexed(op->getOperand(0)), f.number(0)).value);
  }

  /// Pads or folds the dimension that a collective splits.
  void split(int64_t dim) {
    Value input = op->getOperand(0);
    int64_t size = shapeOf(input)[dim],
            padded = shapeOf(op->getResult(0))[dim] * sizeOf(axes);
    if (isFolded())
      input = take(input, dim, foldedPositions(f, sizeOf(axes), size));
    else if (size != padded)
      input = f.slice(indexed(input), dim, 0, padded).value;
    op->setOperand(0, input);
  }

  /// Trims or unfolds the dimension that a collective gathers.
  void gather(int64_t dim) {
    Value chunks = op->getResult(0);
    Shape shape = shapeOf(chunks);
    int64_t size = std::exchange(shape[dim], shapeOf(op->getOperand(0))[dim] *
                                                 sizeOf(axes));
    if (size == shape[dim] && !isFolded())
      return;
    chunks.setType(typeOf(chunks).clone(shape));
    builder.setInsertionPointAfter(op);
    Value whole = isFolded()
                      ? take(chunks, dim, foldedPlaces(f, sizeOf(axes), size))
                      : f.slice(indexed(chunks), dim, 0, size).value;
    chunks.replaceAllUsesExcept(whole, whole.getDefiningOp());
  }

private:
  bool isFolded() const { return usesAxis(axes, kContextAxis); }

  Value take(Value input, int64_t dim, const Indexed &positions) {
    Shape shape = shapeOf(input);
    shape[dim] = shapeOf(positions.value)[0];
    std::string to = indexed(input).indices, from = to;
    from[dim] = 'v';
    return f.create<TakeOp>(f.tensor(shape, elementOf(input)),
                            IndexSpec{{from, {to[dim]}}, {to}}.str(), input,
                            positions.value);
  }

  void replace(Value local) {
    local.setType(op->getResult(0).getType());
    op->getResult(0).replaceAllUsesWith(local);
    op->erase();
  }

  Operation *op;
  Axes axes;
  OpBuilder builder;
  Formula f;
};

} // namespace

LogicalResult localizeMove(Operation *op) {
  if (!isa<dist::SliceOp, dist::MakePartialOp, dist::AllGatherOp,
           dist::ReduceScatterOp, dist::AllToAllOp>(op))
    return success();
  Axes axes = op->getAttrOfType<dist::AxesAttr>("axes").getValue();
  if (usesAxis(axes, kContextAxis) && axes.size() > 1 &&
      !isa<dist::MakePartialOp>(op))
    return op->emitOpError()
           << "moves " << toString(axes)
           << " at once, but the folded cp axis needs a step to itself";

  Mover mover(op, std::move(axes));
  if (auto slice = dyn_cast<dist::SliceOp>(op)) {
    mover.slice(slice.getDimAttr().getInt());
  } else if (auto gather = dyn_cast<dist::AllGatherOp>(op)) {
    mover.gather(gather.getDimAttr().getInt());
  } else if (auto scatter = dyn_cast<dist::ReduceScatterOp>(op)) {
    mover.split(scatter.getDimAttr().getInt());
  } else if (auto exchange = dyn_cast<dist::AllToAllOp>(op)) {
    mover.split(exchange.getSplitDimAttr().getInt());
    mover.gather(exchange.getGatherDimAttr().getInt());
  } else {
    mover.makePartial();
  }
  return success();
}

} // namespace kerf
