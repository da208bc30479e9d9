// Heads are dimensions of the parameters: a reshape or a split beside a
// projection moves into the view that its weight and bias have of the
// checkpoint.

#ifndef KERF_PASSES_RECOGNIZE_PARAMETERVIEWS_H
#define KERF_PASSES_RECOGNIZE_PARAMETERVIEWS_H

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace kerf::graph {

void addParameterViewPatterns(mlir::RewritePatternSet &patterns);

} // namespace kerf::graph

#endif // KERF_PASSES_RECOGNIZE_PARAMETERVIEWS_H
