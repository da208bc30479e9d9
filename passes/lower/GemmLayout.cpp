#include "passes/lower/GemmLayout.h"

using namespace mlir;

namespace kerf {

static std::string withoutUnits(const std::string &indices, Value tensor) {
  std::string kept;
  for (auto [index, size] : llvm::zip(indices, graph::shapeOf(tensor)))
    if (size > 1)
      kept += index;
  return kept;
}

GemmIndices::GemmIndices(graph::EinsumOp op) {
  IndexSpec spec = op.getIndices();
  aIndices = withoutUnits(spec.operands[0], op.getLhs());
  bIndices = withoutUnits(spec.operands[1], op.getRhs());
  cIndices = withoutUnits(spec.results[0], op.getResult());
  auto inA = [&](char index) { return llvm::is_contained(aIndices, index); };
  auto inB = [&](char index) { return llvm::is_contained(bIndices, index); };

  auto first = llvm::find_if(
      cIndices, [&](char index) { return inA(index) != inB(index); });
  if (first != cIndices.end() && inB(*first)) {
    a = 1;
    std::swap(aIndices, bIndices);
  }
  for (char index : cIndices)
    (!inB(index) ? m : inA(index) ? batch : n) += index;
  // If the operands order k differently, the smaller is the one to transpose.
  bool aIsLarger = graph::typeOf(op->getOperand(a)).getNumElements() >=
                   graph::typeOf(op->getOperand(1 - a)).getNumElements();
  for (char index : aIsLarger ? aIndices : bIndices)
    if (!llvm::is_contained(cIndices, index))
      k += index;
}

bool matchGemm(graph::EinsumOp op) {
  GemmIndices indices(op);
  return indices.fitsA() && indices.fitsB() && indices.fitsC();
}

} // namespace kerf
