#include "passes/partition/RowLoop.h"
#include "dialects/dist/DistDialect.h"

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;

bool keepsElements(Operation *op) {
  if (auto constant = dyn_cast_or_null<ConstantOp>(op))
    return constant.getValue().isSplat();
  return isa_and_nonnull<ElementwiseOp, ReshapeOp, ShareOp, MergeOp, PinOp>(op);
}

bool isAccumulate(Operation *op) {
  return isa<AccumulateOp, dist::AccumulateOp>(op);
}

/// A dimension of size 1 neither has rows nor mixes them.
std::string withoutUnits(StringRef indices, Value tensor) {
  std::string kept;
  for (auto [index, size] : llvm::zip(indices, shapeOf(tensor)))
    if (size > 1)
      kept += index;
  return kept;
}

class LoopFinder {
public:
  explicit LoopFinder(EinsumOp product) : product(product) {}

  std::optional<RowLoop> run() && {
    countRows();
    if (loop.rows == 1 || !addWideOps())
      return std::nullopt;
    addOpsBetween();
    if (!llvm::all_of(loop.ops, [&](Operation *op) { return keepsRows(op); }) ||
        llvm::any_of(rowless,
                     [&](Value value) { return loop.rowDims.contains(value); }))
      return std::nullopt;
    return std::move(loop);
  }

private:
  /// They are the leading dimensions that the product has from one operand.
  void countRows() {
    IndexSpec spec = product.getIndices();
    size_t side = spec.results[0].starts_with(spec.operands[0].substr(0, 1));
    for (auto [index, own, size] : llvm::zip(
             spec.results[0], spec.operands[1 - side], shapeOf(product))) {
      if (index != own || llvm::is_contained(spec.operands[side], index))
        break;
      loop.rows *= size;
    }
  }

  bool noteRows(Value tensor) {
    int64_t rows = 1;
    for (auto [dim, size] : llvm::enumerate(shapeOf(tensor)))
      if ((rows *= size) == loop.rows) {
        loop.rowDims[tensor] = dim + 1;
        return true;
      }
    return false;
  }

  /// Those that make or use the product, or what is computed element by
  /// element with it.
  bool addWideOps() {
    llvm::SetVector<Value> wide;
    wide.insert(product);
    auto add = [&](Operation *op) {
      if (!members.insert(op).second || !keepsElements(op))
        return;
      SmallVector<Value> values = op->getOperands();
      values.push_back(op->getResult(0));
      for (Value value : values)
        if (keepsElements(value.getDefiningOp()) &&
            typeOf(value).getNumElements() ==
                product.getType().getNumElements())
          wide.insert(value);
    };
    for (size_t i = 0; i < wide.size(); ++i) {
      if (!noteRows(wide[i]))
        return false;
      add(wide[i].getDefiningOp());
      for (Operation *user : wide[i].getUsers())
        add(user);
    }
    return true;
  }

  /// Such as the arithmetic on each row's maximum and sum.
  void addOpsBetween() {
    SmallVector<Operation *> all;
    product->getParentOfType<func::FuncOp>().walk<WalkOrder::PreOrder>(
        [&](Operation *op) { all.push_back(op); });
    DenseSet<Operation *> awaited = members;
    for (Operation *op : llvm::reverse(all))
      if (llvm::any_of(op->getUsers(),
                       [&](Operation *user) { return awaited.contains(user); }))
        awaited.insert(op);
    for (Operation *op : all) {
      bool follows = llvm::any_of(op->getOperands(), [&](Value operand) {
        return loop.ops.contains(operand.getDefiningOp());
      });
      if (members.contains(op) ||
          (follows && (awaited.contains(op) || isAccumulate(op))))
        loop.ops.insert(op);
    }
  }

  /// Whether the op treats each row by itself. It notes which of its tensors
  /// have rows, given one that does.
  bool keepsRows(Operation *op) {
    if (isAccumulate(op))
      return rowless.contains(op->getOperand(0));
    if (isa<ReshapeOp, dist::AllReduceOp>(op))
      return noteRows(op->getOperand(0)) && noteRows(op->getResult(0));
    if (!keepsElements(op) && !isa<EinsumOp, ReduceOp>(op))
      return false;

    IndexSpec spec = cast<FactorOp>(op).getIndices();
    SmallVector<std::pair<Value, StringRef>> tensors;
    for (auto [operand, indices] : llvm::zip(op->getOperands(), spec.operands))
      tensors.emplace_back(operand, indices);
    Value result = op->getResult(0);
    tensors.emplace_back(result, spec.results[0]);
    const auto *known = llvm::find_if(
        tensors, [&](auto &each) { return loop.rowDims.contains(each.first); });
    if (known == tensors.end())
      return false;
    std::string rows = withoutUnits(
        known->second.take_front(loop.rowDims[known->first]), known->first);
    for (auto [tensor, indices] : tensors) {
      if (among(indices, rows).empty())
        rowless.insert(tensor);
      else if (!withoutUnits(indices, tensor).starts_with(rows) ||
               !noteRows(tensor))
        return false;
    }
    auto reduce = dyn_cast<ReduceOp>(op);
    return !rowless.contains(result) ||
           ((!reduce || reduce.getKind() == Reduction::Sum) &&
            result.hasOneUse() && isAccumulate(*result.user_begin()));
  }

  EinsumOp product;
  RowLoop loop;
  DenseSet<Operation *> members;
  DenseSet<Value> rowless;
};

} // namespace

std::optional<RowLoop> findRowLoop(EinsumOp product) {
  return LoopFinder(product).run();
}

} // namespace kerf
