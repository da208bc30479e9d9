// softmax(scale · q·kᵀ)·v, perhaps with a causal mask, hidden keys and dropout.

#include "passes/recognize/CausalMask.h"
#include "passes/recognize/Patterns.h"
#include "passes/recognize/Terms.h"

using namespace mlir;

namespace kerf::graph {
namespace {

/// A score this low gets a probability of exactly 0 beside any real one.
constexpr double kHidden = -1e9;

/// The indices of `a` that `b` has, or that it lacks.
std::string within(const std::string &a, const std::string &b,
                   bool has = true) {
  std::string kept = a;
  std::erase_if(
      kept, [&](char index) { return llvm::is_contained(b, index) != has; });
  return kept;
}
std::string outside(const std::string &a, const std::string &b) {
  return within(a, b, /*has=*/false);
}

/// Steps over transposes, for as long as nothing else uses what it passes.
std::optional<Indexed> ownSource(Indexed x) {
  for (; x.value.hasOneUse(); x = renamedOperands(x)[0]) {
    auto copy = x.value.getDefiningOp<CopyOp>();
    if (!copy)
      return x;
    if (typeOf(copy.getInputs()[0]).getRank() != std::ssize(x.indices))
      break;
  }
  return std::nullopt;
}

/// What stands between the product of q and k, and the softmax.
struct Scores {
  /// Strips masks and scales from `x`, and says whether a product is left.
  bool read(Indexed x) {
    while (std::optional<Indexed> source = ownSource(x)) {
      Operation *op = source->value.getDefiningOp();
      if (isa_and_nonnull<EinsumOp>(op)) {
        product = *source;
        return scale > 0;
      }
      if (!isa_and_nonnull<MulOp, DivOp, AddOp, SelectOp>(op))
        return false;
      std::optional<Indexed> inner = strip(op, renamedOperands(*source));
      if (!inner || inner->indices.size() != x.indices.size())
        return false;
      x = *inner;
    }
    return false;
  }

  std::optional<Indexed> strip(Operation *op, const Terms &operands) {
    size_t last = operands.size() - 1;
    for (auto [kept, other] : {std::pair(last - 1, last), {last, last - 1}}) {
      std::optional<double> number = numberOf(skipCopies(operands[other]));
      if (isa<MulOp>(op) && number)
        scale *= *number;
      else if (isa<DivOp>(op) && number && other == last)
        scale /= *number;
      else if (!(isa<AddOp>(op) && readAddedMask(operands[other])) &&
               !(isa<SelectOp>(op) && number &&
                 readCondition(operands[0], kept == 1, scale * *number)))
        continue;
      return operands[kept];
    }
    return std::nullopt;
  }

  /// Finds the query index along which `mask` passes `test`.
  bool readCausal(const Indexed &mask, function_ref<bool(Triangles)> test) {
    for (char index : outside(mask.indices, {key}))
      if (std::optional<Triangles> values = matchTriangles(mask, index, key);
          values && test(*values) && query.value_or(index) == index) {
        query = index;
        return true;
      }
    return false;
  }

  bool readAddedMask(const Indexed &mask) {
    return readCausal(mask, [&](Triangles values) {
      return values.past == 0 && scale * values.future <= kHidden;
    });
  }

  bool readCondition(const Indexed &condition, bool keepsWhen, double fill) {
    if (fill <= kHidden && readCausal(condition, [&](Triangles values) {
          return values.past == keepsWhen && values.future != keepsWhen;
        }))
      return true;
    // With a finite fill, a row whose keys are all hidden would attend to all.
    if (!std::isinf(fill) || fill > 0 || keyMask)
      return false;
    keyMask = skipCopies(condition);
    showsKeyWhen = keepsWhen;
    return true;
  }

  char key;
  Indexed product = {};
  double scale = 1;
  /// Known if the mask is causal.
  std::optional<char> query = {};
  std::optional<Indexed> keyMask = {};
  bool showsKeyWhen = true;
};

/// `x` in that order. A space stands for a new dimension of size 1.
Value arrange(Formula &f, const Indexed &x, const std::string &order) {
  Value value = transposed(f, x, outside(order, " ")).value;
  size_t unit = order.find(' ');
  if (unit == std::string::npos)
    return value;
  Shape shape = shapeOf(value);
  shape.insert(shape.begin() + unit, 1);
  return f.create<ReshapeOp>(typeOf(value).clone(shape), value);
}

LogicalResult recognizeWith(const Indexed &root, const Indexed &weights,
                            const Indexed &v, PatternRewriter &rewriter) {
  std::optional<Indexed> p = ownSource(weights);
  auto dropout = p ? p->value.getDefiningOp<DropoutOp>() : nullptr;
  if (dropout)
    p = ownSource(renamedOperands(*p)[0]);
  if (!p || !p->value.getDefiningOp<SoftmaxOp>())
    return failure();
  Scores scores{p->indices.back()};
  if (!scores.read(renamedOperands(*p)[0]))
    return failure();

  std::string t(1, scores.key), d = freshIndices(p->indices + root.indices, 1);
  Terms qk = renamedOperands(scores.product, d);
  if (llvm::is_contained(qk[0].indices, scores.key))
    std::swap(qk[0], qk[1]);
  const Indexed &q = qk[0], &k = qk[1];
  // The batch and the key heads; the queries and their group; a value's size.
  std::string shared = outside(within(q.indices, k.indices), d),
              own = outside(q.indices, k.indices),
              e = outside(v.indices, p->indices);
  auto is = [](const Indexed &x, const std::string &indices) {
    return std::ranges::is_permutation(x.indices, indices);
  };
  if (shared.empty() || shared.size() > 2 || own.empty() || own.size() > 2 ||
      e.size() != 1 || !is(k, shared + t + d) || !is(v, shared + t + e) ||
      !is(root, shared + own + e) || !is(q, shared + own + d) ||
      !llvm::is_contained(own, scores.query.value_or(own[0])) ||
      (scores.keyMask && !is(*scores.keyMask, shared[0] + t)) ||
      elementOf(q.value) != elementOf(v.value))
    return failure();
  if (own.size() == 2 &&
      (scores.query ? *scores.query == own[1]
                    : sizeOf(q, own[1]) == sizeOf(k, scores.key)))
    std::swap(own[0], own[1]);

  shared.resize(2, ' ');
  std::string keys = {shared[0], scores.key, shared[1]},
              queries =
                  std::string{shared[0], own[0], shared[1]} + own.substr(1);
  Formula f(rewriter, p->value.getLoc());
  SmallVector<Value> in = {arrange(f, q, queries + d), arrange(f, k, keys + d),
                           arrange(f, v, keys + e), Value()};
  if (scores.keyMask) {
    Indexed condition = transposed(f, *scores.keyMask, shared[0] + t);
    Indexed ifTrue = f.integer(scores.showsKeyWhen);
    in[3] = f.select(condition, ifTrue, f.integer(!scores.showsKeyWhen)).value;
  }
  Shape shape = shapeOf(in[0]);
  shape.back() = sizeOf(v, e[0]);
  auto attention =
      f.create<AttentionOp>(typeOf(in[0]).clone(shape), in[0], in[1], in[2],
                            in[3], scores.scale, scores.query.has_value());
  if (dropout)
    attention.setDropoutAttr(dropout.getRateAttr());
  Value result = attention.getResult();
  if (shared[1] == ' ') {
    shape.erase(shape.begin() + 2);
    result = f.create<ReshapeOp>(typeOf(result).clone(shape), result);
  }
  replace(rewriter, root, {result, outside(queries, " ") + e});
  return success();
}

LogicalResult recognizeAttention(EinsumOp einsum, PatternRewriter &rewriter) {
  Indexed root = indexed(einsum);
  Terms operands = renamedOperands(root);
  return success(
      succeeded(recognizeWith(root, operands[0], operands[1], rewriter)) ||
      succeeded(recognizeWith(root, operands[1], operands[0], rewriter)));
}

} // namespace

void addAttentionPattern(RewritePatternSet &patterns) {
  patterns.add(recognizeAttention);
}

} // namespace kerf::graph
