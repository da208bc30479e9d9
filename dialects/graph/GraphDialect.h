// The `graph` dialect: a model on one device, with its whole batch.

#ifndef KERF_DIALECTS_GRAPH_GRAPHDIALECT_H
#define KERF_DIALECTS_GRAPH_GRAPHDIALECT_H

#include "dialects/graph/Scalar.h"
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
class ParameterOp;

/// A tensor with a name for each dimension: x[b, s, h] is {x, "bsh"}.
struct Indexed {
  mlir::Value value;
  std::string indices;
};

/// Shared by a forward op, its decomposition and its derivative: they all take
/// one strategy.
inline constexpr llvm::StringLiteral kIdAttr = "graph.id";
/// On a call that `stages=` counts.
inline constexpr llvm::StringLiteral kLayerAttr = "graph.layer";
/// On the function, and its call, that runs once a step on the whole batch.
inline constexpr llvm::StringLiteral kSetupAttr = "graph.setup";
/// On a function's argument that is a parameter in every call.
inline constexpr llvm::StringLiteral kParameterAttr = "graph.parameter";
/// On a function's argument or result that needs a gradient.
inline constexpr llvm::StringLiteral kActiveAttr = "graph.active";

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
/// Those of `indices` that `others` has too, and those that it lacks.
std::string among(llvm::StringRef indices, llvm::StringRef others);
std::string except(llvm::StringRef indices, llvm::StringRef others);
/// Row-major strides, in elements.
Shape denseStrides(const Shape &shape);

/// The function that holds the model, or null.
mlir::func::FuncOp getMain(mlir::ModuleOp module);

/// Whether a tensor is a `graph.parameter` that is a `buffer`.
bool isBuffer(mlir::Value tensor);
/// Those that are no buffers.
llvm::SmallVector<ParameterOp, 0> listParameters(mlir::func::FuncOp main);

/// Whether `value` is an argument with this attribute of its function.
bool isArgumentWith(mlir::Value value, llvm::StringRef attribute);
/// The floats in a function that depend on its `graph.active` arguments.
llvm::DenseSet<mlir::Value> findActiveValues(mlir::func::FuncOp function);
/// Sets a function's type from its arguments and what it returns.
void updateSignature(mlir::func::FuncOp function);
/// Erases the pure ops and the calls whose results nothing uses.
void eraseUnusedOps(mlir::Block &block);

/// Whether an op asks for dropout at a rate above zero.
bool drops(mlir::Operation *op);

/// Whether a tensor is a parameter, or is made from parameters and constants
/// alone.
bool isWeight(mlir::Value tensor);

/// Whether a tensor is cheaper to compute again than to keep: a splat, an iota,
/// or elementwise arithmetic on nothing larger than those and integer scalars.
bool isRecomputable(mlir::Value tensor);

// For the generated code.
bool hasSupportedShape(mlir::Type type);
bool isInMain(mlir::Operation *op);
bool isOneKindOfNumber(mlir::Operation *op);
mlir::LogicalResult verifyIndices(mlir::Operation *op);
IndexSpec getMapIndices(mlir::Operation *op,
                        std::optional<llvm::StringRef> spec);
void chainRule(mlir::Operation *function, Derivative &d);

} // namespace kerf::graph

#include "dialects/graph/GraphInterfaces.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/graph/GraphTypes.h.inc"
#define GET_OP_CLASSES
#include "dialects/graph/GraphOps.h.inc"

#endif // KERF_DIALECTS_GRAPH_GRAPHDIALECT_H
