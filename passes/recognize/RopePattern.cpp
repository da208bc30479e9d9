// x·cos + [-x₂, x₁]·sin, however the halves are sliced, negated and joined.

#include "passes/recognize/Patterns.h"
#include "passes/recognize/Terms.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace kerf::graph {
namespace {

/// Positions [begin, end) hold x from `begin + shift` on, times `sign`.
struct Segment {
  int64_t begin, end, shift, sign;
  auto operator<=>(const Segment &) const = default;
};
using Segments = SmallVector<Segment>;

/// `y` as a sum of segments of the last dimension of `x`.
std::optional<Segments> matchSegments(const Indexed &y, const Indexed &x,
                                      int depth = 6) {
  char index = x.indices.back();
  if (areSame(y, x))
    return Segments{{0, sizeOf(x, index), 0, 1}};
  Operation *op = y.value.getDefiningOp();
  auto slice = dyn_cast_or_null<SliceOp>(op);
  if (depth == 0 || !isa_and_nonnull<SliceOp, NegOp, AddOp, SubOp>(op) ||
      (slice && (y.indices[slice.getDim()] != index || slice.getShift() ||
                 !slice.getFill().isZero())))
    return std::nullopt;
  Segments all;
  Terms operands = renamedOperands(y);
  for (auto [i, operand] : llvm::enumerate(operands)) {
    std::optional<Segments> some =
        matchSegments(skipCopies(operand), x, depth - 1);
    if (!some)
      return std::nullopt;
    int64_t start = slice ? slice.getStartAttr().getInt() : 0;
    bool negates = isa<NegOp>(op) || (isa<SubOp>(op) && i == 1);
    for (auto [begin, end, shift, sign] : *some)
      all.push_back({std::max<int64_t>(begin - start, 0),
                     std::min(end - start, sizeOf(y, index)), shift + start,
                     negates ? -sign : sign});
  }
  llvm::sort(all);
  return all;
}

bool isQuarterTurn(const Indexed &y, const Indexed &x) {
  int64_t size = shapeOf(x.value).back(), half = size / 2;
  return size % 2 == 0 &&
         matchSegments(y, x) ==
             Segments{{0, half, half, -1}, {half, size, -half, 1}};
}

/// `graph.rope` gives its tables no gradient.
bool mayBeTrained(Value table) {
  llvm::SetVector<Value> sources;
  sources.insert(table);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (Operation *op = sources[i].getDefiningOp()) {
      if (auto parameter = dyn_cast<ParameterOp>(op);
          parameter && !parameter.getFrozen())
        return true;
      sources.insert_range(op->getOperands());
      continue;
    }
    auto argument = cast<BlockArgument>(sources[i]);
    auto layer = cast<func::FuncOp>(argument.getOwner()->getParentOp());
    for (auto call :
         getMain(layer->getParentOfType<ModuleOp>()).getOps<func::CallOp>())
      if (call.getCallee() == layer.getName())
        sources.insert(call.getOperand(argument.getArgNumber()));
  }
  return false;
}

/// The operands of a product: the wider, and the table.
Terms matchScaled(const Indexed &y) {
  Terms terms = operandsOf<MulOp>(y);
  if (!terms.empty() && terms[0].indices.size() < terms[1].indices.size())
    std::swap(terms[0], terms[1]);
  if (terms.empty() || terms[0].indices.size() < 3 ||
      terms[1].indices.size() != 2 ||
      terms[0].indices.size() != y.indices.size())
    return {};
  return terms;
}

LogicalResult recognizeRope(AddOp add, PatternRewriter &rewriter) {
  if (!holdsFloats(add))
    return failure();
  Indexed root = indexed(add);
  Terms addends = operandsOf<AddOp>(root);
  Terms straight = matchScaled(addends[0]), turned = matchScaled(addends[1]);
  if (straight.empty() || turned.empty())
    return failure();
  if (!isQuarterTurn(turned[0], straight[0]))
    std::swap(straight, turned);
  const Indexed &x = straight[0], &cos = straight[1], &sin = turned[1];
  char size = x.indices.back();
  if (!isQuarterTurn(turned[0], x) || !llvm::is_contained(cos.indices, size) ||
      !std::ranges::is_permutation(cos.indices, sin.indices) ||
      mayBeTrained(cos.value) || mayBeTrained(sin.value))
    return failure();

  char position = cos.indices[cos.indices[0] == size];
  std::string order = x.indices, table = {position, size};
  std::erase(order, position);
  order.insert(1, 1, position);
  Formula f(rewriter, add.getLoc());
  Value input = transposed(f, x, order).value;
  Value cosines = transposed(f, cos, table).value;
  Value sines = transposed(f, sin, table).value;
  replace(rewriter, root,
          {f.create<RopeOp>(input.getType(), input, cosines, sines), order});
  return success();
}

} // namespace

void addRopePattern(RewritePatternSet &patterns) {
  patterns.add(recognizeRope);
}

} // namespace kerf::graph
