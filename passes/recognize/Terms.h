// Reads graph ops as formulas in index notation, as `Formula` writes them. A
// pattern then matches whatever letters and order of dimensions each op has.

#ifndef KERF_PASSES_RECOGNIZE_TERMS_H
#define KERF_PASSES_RECOGNIZE_TERMS_H

#include "dialects/graph/Formula.h"

#include "mlir/IR/PatternMatch.h"

namespace kerf::graph {

using Terms = llvm::SmallVector<Indexed, 3>;

/// Letters that `used` lacks.
std::string freshIndices(llvm::StringRef used, size_t count);

/// The operands of the op that makes `x`, in the indices of `x`. The indices
/// that the op sums over take the letters of `summed`, and then fresh ones.
Terms renamedOperands(const Indexed &x, llvm::StringRef summed = "");

/// `x` before any transposes and broadcasts.
Indexed skipCopies(Indexed x);

/// The operands of `x`, without their copies, or none unless an `Op` makes it.
template <typename Op>
Terms operandsOf(const Indexed &x, llvm::StringRef summed = "") {
  if (!x.value.getDefiningOp<Op>())
    return {};
  return llvm::map_to_vector<3>(renamedOperands(x, summed), skipCopies);
}

int64_t sizeOf(const Indexed &x, char index);
/// The value of each element, if `x` is a constant of one value.
std::optional<double> numberOf(const Indexed &x);
/// To the precision of an f32 that was written with eight digits.
bool isClose(double a, double b);
/// Whether two terms are one value, or the same short formula.
bool areSame(const Indexed &a, const Indexed &b);

/// If `x` is a sum or a mean over `index` alone: of what, and what multiple of
/// its mean.
std::optional<std::pair<Indexed, double>> matchMean(const Indexed &x,
                                                    char index);

/// A tree of `mul`, `div` and `neg` whose inner values have no other use.
struct Product {
  explicit Product(const Indexed &root);

  double coefficient = 1;
  struct Part {
    Indexed term;
    bool divides;
  };
  llvm::SmallVector<Part> parts;
};

/// `x` with its dimensions in that order.
Indexed transposed(Formula &f, const Indexed &x, const std::string &indices);
/// Replaces the op that makes `root` by `x`, transposed or broadcast to suit.
void replace(mlir::PatternRewriter &rewriter, const Indexed &root,
             const Indexed &x);

} // namespace kerf::graph

#endif // KERF_PASSES_RECOGNIZE_TERMS_H
