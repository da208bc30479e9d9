#include "passes/recognize/Terms.h"

#include <cmath>

using namespace mlir;

namespace kerf::graph {

std::string freshIndices(StringRef used, size_t count) {
  std::string fresh;
  for (char index = 'z'; fresh.size() < count; --index)
    if (llvm::isAlpha(index) && !used.contains(index))
      fresh += index;
  return fresh;
}

Terms renamedOperands(const Indexed &x, StringRef summed) {
  auto op = x.value.getDefiningOp<FactorOp>();
  IndexSpec spec = op.getIndices();
  std::string from = spec.results[0], to = x.indices + summed.str();
  Terms operands;
  for (auto [value, indices] : llvm::zip(op->getOperands(), spec.operands)) {
    for (auto [dim, index] : llvm::enumerate(indices)) {
      // A slice keeps its dimension's name, though not its size.
      size_t at = index == kNoFactor ? dim : from.find(index);
      if (at == std::string::npos) {
        at = from.size();
        from += index;
      }
      if (at >= to.size())
        to += freshIndices(to, 1);
      index = to[at];
    }
    operands.push_back({value, indices});
  }
  return operands;
}

Indexed skipCopies(Indexed x) {
  while (auto copy = x.value.getDefiningOp<CopyOp>()) {
    if (elementOf(copy.getInputs()[0]) != elementOf(copy))
      break;
    x = renamedOperands(x)[0];
  }
  return x;
}

int64_t sizeOf(const Indexed &x, char index) {
  return typeOf(x.value).getDimSize(x.indices.find(index));
}

std::optional<double> numberOf(const Indexed &x) {
  auto constant = x.value.getDefiningOp<ConstantOp>();
  if (!constant || !constant.getValue().isSplat())
    return std::nullopt;
  if (holdsFloats(constant))
    return constant.getValue().getSplatValue<APFloat>().convertToDouble();
  return constant.getValue().getSplatValue<APInt>().roundToDouble(
      /*isSigned=*/!elementOf(constant).isInteger(1));
}

bool isClose(double a, double b) {
  return std::abs(a - b) <= 3e-7 * std::abs(b);
}

static bool areSame(const Indexed &a, const Indexed &b, int depth) {
  if (a.value == b.value)
    return a.indices == b.indices;
  if (numberOf(a))
    return numberOf(a) == numberOf(b);
  Operation *first = a.value.getDefiningOp(), *second = b.value.getDefiningOp();
  if (depth == 0 || !first || !second ||
      first->getName() != second->getName() ||
      !isa<AddOp, SubOp, MulOp, DivOp, ExpOp, ReduceOp>(first) ||
      first->getAttr("kind") != second->getAttr("kind"))
    return false;
  std::string summed = freshIndices(a.indices + b.indices, 8);
  return llvm::equal(renamedOperands(a, summed), renamedOperands(b, summed),
                     [&](const Indexed &left, const Indexed &right) {
                       // A sum over a broadcast counts its copies.
                       return isa<ReduceOp>(first)
                                  ? areSame(left, right, depth - 1)
                                  : areSame(skipCopies(left), skipCopies(right),
                                            depth - 1);
                     });
}

bool areSame(const Indexed &a, const Indexed &b) { return areSame(a, b, 4); }

std::optional<std::pair<Indexed, double>> matchMean(const Indexed &x,
                                                    char index) {
  Product product(x);
  if (product.parts.size() != 1 || product.parts[0].divides)
    return std::nullopt;
  const Indexed &total = product.parts[0].term;
  auto reduce = total.value.getDefiningOp<ReduceOp>();
  if (!reduce || reduce.getKind() == Reduction::Max ||
      llvm::is_contained(total.indices, index))
    return std::nullopt;
  Indexed input = operandsOf<ReduceOp>(total, StringRef(&index, 1))[0];
  if (reduce.getInput().getType().getRank() != reduce.getType().getRank() + 1 ||
      !llvm::is_contained(input.indices, index))
    return std::nullopt;
  int64_t count = reduce.getKind() == Reduction::Sum ? sizeOf(input, index) : 1;
  return std::pair(input, product.coefficient * static_cast<double>(count));
}

static void addParts(Product &product, const Indexed &x, bool divides,
                     int depth) {
  constexpr int kDeepest = 6;
  Operation *op = x.value.getDefiningOp();
  if (std::optional<double> number = numberOf(x)) {
    product.coefficient *= divides ? 1 / *number : *number;
  } else if (isa_and_nonnull<MulOp, DivOp, NegOp>(op) && depth < kDeepest &&
             (depth == 0 || op->hasOneUse())) {
    product.coefficient *= isa<NegOp>(op) ? -1 : 1;
    Terms operands = renamedOperands(x);
    for (auto [i, operand] : llvm::enumerate(operands))
      addParts(product, skipCopies(operand),
               divides != (isa<DivOp>(op) && i == 1), depth + 1);
  } else {
    product.parts.push_back({x, divides});
  }
}

Product::Product(const Indexed &root) { addParts(*this, root, false, 0); }

Indexed transposed(Formula &f, const Indexed &x, const std::string &indices) {
  if (indices == x.indices)
    return x;
  Shape shape;
  for (char index : indices)
    shape.push_back(sizeOf(x, index));
  return f.copy(x, indices, shape);
}

void replace(PatternRewriter &rewriter, const Indexed &root, const Indexed &x) {
  Formula f(rewriter, root.value.getLoc());
  Indexed y = x;
  if (y.indices != root.indices)
    y = f.copy(y, root.indices, shapeOf(root.value));
  if (elementOf(y.value) != elementOf(root.value))
    y = f.convert(y, elementOf(root.value));
  rewriter.replaceOp(root.value.getDefiningOp(), y.value);
}

} // namespace kerf::graph
