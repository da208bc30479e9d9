// The patterns of `--graph-recognize-composites`.

#ifndef KERF_PASSES_RECOGNIZE_PATTERNS_H
#define KERF_PASSES_RECOGNIZE_PATTERNS_H

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace kerf::graph {

/// Norms, softmax, cross-entropy, GeLU and SiLU.
void addRowPatterns(mlir::RewritePatternSet &patterns);
void addRopePattern(mlir::RewritePatternSet &patterns);
void addAttentionPattern(mlir::RewritePatternSet &patterns);

} // namespace kerf::graph

#endif // KERF_PASSES_RECOGNIZE_PATTERNS_H
