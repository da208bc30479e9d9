#include "passes/lower/GemmLayout.h"
#include "dialects/dist/DistDialect.h"
#include "dialects/exec/CommandOps.h"
#include "dialects/graph/ExpertOps.h"

using namespace mlir;

namespace kerf {

static std::string withoutUnits(const std::string &indices, Value tensor) {
  std::string kept;
  for (auto [index, size] : llvm::zip(indices, graph::shapeOf(tensor)))
    if (size > 1)
      kept += index;
  return kept;
}

GemmIndices::GemmIndices(Operation *einsum)
    : spec(IndexSpec::parse(
          einsum->getAttrOfType<StringAttr>("spec").getValue())) {
  aIndices = withoutUnits(spec.operands[0], einsum->getOperand(0));
  bIndices = withoutUnits(spec.operands[1], einsum->getOperand(1));
  cIndices = withoutUnits(spec.results[0], einsum->getResult(0));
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
  bool aIsLarger = graph::typeOf(einsum->getOperand(a)).getNumElements() >=
                   graph::typeOf(einsum->getOperand(1 - a)).getNumElements();
  for (char index : aIsLarger ? aIndices : bIndices)
    if (!llvm::is_contained(cIndices, index))
      k += index;
}

bool matchGemm(Operation *einsum) {
  GemmIndices indices(einsum);
  return indices.fitsA() && indices.fitsB() && indices.fitsC();
}

bool canAccumulate(Operation *op) {
  if (auto grouped = dyn_cast<graph::GroupedEinsumOp>(op))
    return grouped.sumsRows();
  auto summa = dyn_cast<dist::SummaOp>(op);
  return (summa ? !summa.getResultAxes() : isa<graph::EinsumOp>(op)) &&
         graph::elementOf(op->getResult(0)).isF32();
}

exec::GemmOp createGemm(OpBuilder &builder, Operation *einsum,
                        ArrayRef<Value> buffers, bool accumulate) {
  GemmIndices i(einsum);
  FactorRule rule =
      FactorRule::fromIndices(i.spec,
                              {graph::shapeOf(einsum->getOperand(0)),
                               graph::shapeOf(einsum->getOperand(1))},
                              {graph::shapeOf(einsum->getResult(0))});
  Shape sizes;
  for (const std::string &indices : {i.batch, i.m, i.n, i.k}) {
    sizes.push_back(1);
    for (char index : indices)
      sizes.back() *= rule.find(index)->size;
  }
  return builder.create<exec::GemmOp>(
      einsum->getLoc(), buffers[i.a], buffers[1 - i.a], buffers[2], sizes,
      i.aIndices != i.batch + i.m + i.k, i.bIndices != i.batch + i.k + i.n,
      accumulate);
}

void createGroupedGemm(OpBuilder &builder, Operation *einsum,
                       ArrayRef<Value> buffers, bool accumulate) {
  auto op = cast<graph::GroupedEinsumOp>(einsum);
  Shape lhs = graph::shapeOf(op.getLhs()),
        counts = graph::shapeOf(op.getCounts());
  int64_t width = lhs.back(), n = graph::shapeOf(op).back(),
          rows = elementsOf(lhs) / lhs[graph::kSourceDim] / width;
  Shape sizes = {counts.back(), op.sumsRows() ? width : rows, n,
                 op.sumsRows() ? rows : width};
  builder.create<exec::GroupedGemmOp>(
      op.getLoc(), buffers[0], buffers[1], buffers[3], buffers[2], sizes,
      op.getLoad(), op.sumsRows(), op.getSpec() == "i,oi->o", accumulate);
}

} // namespace kerf
