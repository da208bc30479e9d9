// The `graph` dialect: a model on one device, with its whole batch.

#ifndef KERF_DIALECTS_GRAPH_GRAPHDIALECT_H
#define KERF_DIALECTS_GRAPH_GRAPHDIALECT_H

#include "dialects/layout/FactorRule.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/graph/GraphDialect.h.inc"
#include "dialects/graph/GraphEnums.h.inc"

namespace kerf::graph {

class Derivative;
class Formula;
struct Indexed;
class Scalar;

/// Where a parameter's elements lie in a tensor of the checkpoint.
struct CheckpointView {
  Shape storedShape;
  int64_t offset = 0;
  Shape strides;
};

inline mlir::RankedTensorType typeOf(mlir::Value tensor) {
  return mlir::cast<mlir::RankedTensorType>(tensor.getType());
}
inline Shape shapeOf(mlir::Value tensor) { return typeOf(tensor).getShape(); }
inline mlir::Type elementOf(mlir::Value tensor) {
  return typeOf(tensor).getElementType();
}
inline bool holdsFloats(mlir::Value tensor) {
  return mlir::isa<mlir::FloatType>(elementOf(tensor));
}

/// The indices `abc…` that an op's dimensions have unless it names them.
std::string defaultIndices(int64_t rank);
/// Row-major strides, in elements.
Shape denseStrides(const Shape &shape);

/// The function that holds the model, or null.
mlir::func::FuncOp getMain(mlir::ModuleOp module);

// For the generated code.
bool hasSupportedShape(mlir::Type type);
bool isInMain(mlir::Operation *op);
bool isOneKindOfNumber(mlir::Operation *op);
mlir::LogicalResult verifyIndices(mlir::Operation *op);
IndexSpec getMapIndices(mlir::Operation *op, std::optional<llvm::StringRef> spec);
void chainRule(mlir::Operation *function, Derivative &d);

} // namespace kerf::graph

#include "dialects/graph/GraphInterfaces.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/graph/GraphTypes.h.inc"
#define GET_OP_CLASSES
#include "dialects/graph/GraphOps.h.inc"

#endif // KERF_DIALECTS_GRAPH_GRAPHDIALECT_H
