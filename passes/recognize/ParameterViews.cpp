#include "passes/recognize/ParameterViews.h"
#include "passes/recognize/Terms.h"

using namespace mlir;

namespace kerf::graph {
namespace {

constexpr int64_t kMostDimensions = 8;

/// The positions of one dimension from `start` on, as dimensions of `sizes`.
struct Part {
  int64_t start;
  Shape sizes;
};

template <typename Sequence>
Sequence spliced(Sequence all, size_t dim, const Sequence &pieces) {
  all.erase(all.begin() + dim);
  all.insert(all.begin() + dim, pieces.begin(), pieces.end());
  return all;
}

/// The dimension of `joined` that `apart` has as several, or as none.
std::optional<std::pair<size_t, Part>> findSplit(const Shape &joined,
                                                 const Shape &apart) {
  if (apart.size() + 1 < joined.size())
    return std::nullopt;
  for (size_t dim = 0; dim < joined.size(); ++dim) {
    Shape sizes = ArrayRef(apart).slice(dim, apart.size() + 1 - joined.size());
    if (spliced(joined, dim, sizes) == apart)
      return std::pair(dim, Part{0, sizes});
  }
  return std::nullopt;
}

/// Whether only parameters give `x` that dimension, and nothing else uses them
/// or the ops on the way. `growth` is the number of dimensions that it gains.
bool comesFromParameters(Value x, size_t dim, int64_t growth, int depth = 6) {
  Operation *op = x.getDefiningOp();
  if (typeOf(x).getRank() + growth > kMostDimensions)
    return false;
  if (auto parameter = dyn_cast_or_null<ParameterOp>(op))
    return !parameter.getBuffer();
  if (depth == 0 || !isa_and_nonnull<ElementwiseOp, EinsumOp>(op))
    return false;
  return llvm::all_of(renamedOperands(indexed(x)), [&](const Indexed &operand) {
    size_t at = operand.indices.find(static_cast<char>('a' + dim));
    return at == std::string::npos ||
           (operand.value.hasOneUse() &&
            comesFromParameters(operand.value, at, growth, depth - 1));
  });
}

bool isProjection(Value x, size_t dim, int64_t growth) {
  return !isWeight(x) && comesFromParameters(x, dim, growth);
}

Value createPart(OpBuilder &builder, Value x, size_t dim, const Part &part);

/// A copy of `op` for a part of one of its indices. `given` is an operand that
/// is in that shape already.
Value createPartOfOp(OpBuilder &builder, FactorOp op, char index,
                     const Part &part, OpOperand *given = nullptr,
                     Value value = {}) {
  IndexSpec spec = op.getIndices();
  std::string pieces = freshIndices(spec.str(), part.sizes.size());
  SmallVector<Value> operands = op->getOperands();
  for (auto [use, operand, indices] :
       llvm::zip(op->getOpOperands(), operands, spec.operands))
    if (size_t at = indices.find(index); at != std::string::npos) {
      operand = &use == given ? value : createPart(builder, operand, at, part);
      indices = spliced(indices, at, pieces);
    }
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  Value result = copy->getResult(0);
  if (size_t at = spec.results[0].find(index); at != std::string::npos) {
    spec.results[0] = spliced(spec.results[0], at, pieces);
    result.setType(
        typeOf(result).clone(spliced(shapeOf(result), at, part.sizes)));
  }
  copy->setAttr("spec", builder.getStringAttr(spec.str()));
  return result;
}

Value createPart(OpBuilder &builder, Value x, size_t dim, const Part &part) {
  if (auto op = x.getDefiningOp<FactorOp>())
    return createPartOfOp(builder, op, op.getIndices().results[0][dim], part);
  auto parameter = cast<ParameterOp>(builder.clone(*x.getDefiningOp()));
  CheckpointView view = parameter.getView();
  Shape strides = denseStrides(part.sizes);
  for (int64_t &stride : strides)
    stride *= view.strides[dim];
  parameter.setStoredShape(view.storedShape);
  parameter.setOffset(view.offset + part.start * view.strides[dim]);
  parameter.setStrides(spliced(view.strides, dim, strides));
  parameter.getResult().setType(
      typeOf(x).clone(spliced(shapeOf(x), dim, part.sizes)));
  return parameter;
}

/// Erases what `createPart` has replaced, parameters too.
void eraseIfUnused(PatternRewriter &rewriter, Operation *op) {
  if (!isa_and_nonnull<FactorOp, ParameterOp>(op) || !op->use_empty())
    return;
  llvm::SmallSetVector<Operation *, 4> sources;
  for (Value operand : op->getOperands())
    if (operand.hasOneUse())
      sources.insert(operand.getDefiningOp());
  rewriter.eraseOp(op);
  for (Operation *source : sources)
    eraseIfUnused(rewriter, source);
}

/// reshape(x·W + b) = x·reshape(W) + reshape(b).
LogicalResult splitResult(ReshapeOp reshape, PatternRewriter &rewriter) {
  Value x = reshape.getInput();
  auto split = findSplit(shapeOf(x), shapeOf(reshape));
  if (!split || !x.hasOneUse() ||
      !isProjection(x, split->first, std::ssize(split->second.sizes) - 1))
    return failure();
  rewriter.replaceOp(reshape,
                     createPart(rewriter, x, split->first, split->second));
  eraseIfUnused(rewriter, x.getDefiningOp());
  return success();
}

/// reshape(x)·W = x·reshape(W), where the product sums over what was joined.
LogicalResult splitContraction(ReshapeOp reshape, PatternRewriter &rewriter) {
  auto split = findSplit(shapeOf(reshape), shapeOf(reshape.getInput()));
  if (!split || split->second.sizes.empty() || !reshape->hasOneUse() ||
      isWeight(reshape))
    return failure();
  OpOperand &use = *reshape->use_begin();
  auto einsum = dyn_cast<EinsumOp>(use.getOwner());
  if (!einsum)
    return failure();
  IndexSpec spec = einsum.getIndices();
  unsigned other = 1 - use.getOperandNumber();
  char index = spec.operands[1 - other][split->first];
  Value weight = einsum->getOperand(other);
  if (llvm::is_contained(spec.results[0], index) || !weight.hasOneUse() ||
      !comesFromParameters(weight, spec.operands[other].find(index),
                           std::ssize(split->second.sizes) - 1))
    return failure();
  rewriter.setInsertionPoint(einsum);
  rewriter.replaceOp(einsum,
                     createPartOfOp(rewriter, einsum, index, split->second,
                                    &use, reshape.getInput()));
  eraseIfUnused(rewriter, weight.getDefiningOp());
  return success();
}

/// Slices that share out a fused projection each get one of their own.
LogicalResult splitFused(SliceOp first, PatternRewriter &rewriter) {
  Value x = first.getInput();
  uint64_t dim = first.getDim();
  if (!isProjection(x, dim, 0))
    return failure();
  SmallVector<SliceOp> slices;
  for (Operation *user : x.getUsers()) {
    auto slice = dyn_cast<SliceOp>(user);
    if (!slice || slice.getDim() != dim || slice.getShift())
      return failure();
    slices.push_back(slice);
  }
  auto startOf = [](SliceOp slice) { return slice.getStartAttr().getInt(); };
  std::ranges::sort(slices, {}, startOf);
  int64_t covered = 0;
  for (SliceOp slice : slices)
    if (startOf(slice) != std::exchange(covered, covered + shapeOf(slice)[dim]))
      return failure();
  if (covered != shapeOf(x)[dim])
    return failure();

  rewriter.setInsertionPointAfterValue(x);
  for (SliceOp slice : slices)
    rewriter.replaceAllUsesWith(
        slice.getResult(),
        createPart(rewriter, x, dim, {startOf(slice), {shapeOf(slice)[dim]}}));
  for (SliceOp slice : slices)
    rewriter.eraseOp(slice);
  eraseIfUnused(rewriter, x.getDefiningOp());
  return success();
}

} // namespace

void addParameterViewPatterns(RewritePatternSet &patterns) {
  patterns.add(splitResult);
  patterns.add(splitContraction);
  patterns.add(splitFused);
}

} // namespace kerf::graph
