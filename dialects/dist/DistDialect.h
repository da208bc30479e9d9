// The `dist` dialect: a model on a mesh.

#ifndef KERF_DIALECTS_DIST_DISTDIALECT_H
#define KERF_DIALECTS_DIST_DISTDIALECT_H

#include "dialects/layout/FactorRule.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/dist/DistDialect.h.inc"
#include "dialects/dist/DistEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/dist/DistAttributes.h.inc"
#define GET_OP_CLASSES
#include "dialects/dist/DistOps.h.inc"

namespace kerf::dist {

/// On the module: whole axes, as `#dist.axes`. The micro-batch axis is among
/// them.
inline constexpr llvm::StringLiteral kMeshAttr = "dist.mesh";
/// On the module: the name of a `ScheduleKind`.
inline constexpr llvm::StringLiteral kScheduleAttr = "dist.schedule";
/// On the module: how many parts of the pipeline each stage runs, if not one.
inline constexpr llvm::StringLiteral kChunksAttr = "dist.chunks";
/// On the module: the layout's `overlap`, if not 0.
inline constexpr llvm::StringLiteral kOverlapAttr = "dist.overlap";
/// On the module: the ZeRO stage, if not 0, and the axes that it splits over.
inline constexpr llvm::StringLiteral kZeroAttr = "dist.zero";
inline constexpr llvm::StringLiteral kZeroAxesAttr = "dist.zero_axes";
/// On a parameter: a number that it shares with those that lie and travel in
/// one buffer with it.
inline constexpr llvm::StringLiteral kBucketAttr = "dist.bucket";
/// On a parameter: a number that it shares with those that lie right beside it,
/// and its place among them.
inline constexpr llvm::StringLiteral kJoinedAttr = "dist.joined";
inline constexpr llvm::StringLiteral kStrategyAttr = "dist.strategy";
/// On a block's call: its part of the pipeline. Part p runs on stage p mod pp.
inline constexpr llvm::StringLiteral kStageAttr = "dist.stage";
/// On a call that belongs to the backward pass.
inline constexpr llvm::StringLiteral kBackwardAttr = "dist.backward";
/// Beside that, on a call that computes only the gradients of parameters.
inline constexpr llvm::StringLiteral kWeightsAttr = "dist.weights";
/// On a block's call: `selective` or `full`.
inline constexpr llvm::StringLiteral kRecomputeAttr = "dist.recompute";
/// On a product whose loop is to take so many rows at a time.
inline constexpr llvm::StringLiteral kChunkRowsAttr = "dist.chunk_rows";
/// On an op of `@main` that a training step leaves out of its forward pass.
inline constexpr llvm::StringLiteral kEvaluationAttr = "dist.evaluation";
/// On a `graph.output` of one device: the sharded type of the whole.
inline constexpr llvm::StringLiteral kGlobalAttr = "dist.global";

Mesh meshOf(mlir::ModuleOp module);
/// The axes that split the batch: across replicas, and then in time.
Axes batchAxesOf(const Mesh &mesh);
/// The axes over which the loss stays a partial sum until the step ends.
Axes lossAxesOf(const Mesh &mesh);
/// An op without one is computed whole on each device.
Strategy strategyOf(mlir::Operation *op);

Sharding shardingOf(mlir::Type tensor);
mlir::RankedTensorType withSharding(mlir::Type tensor,
                                    const Sharding &sharding);
/// The type of one device's piece. Any other type stays as it is.
mlir::Type localTypeOf(mlir::Type type);
/// The flat buffer that holds a tensor.
mlir::MemRefType bufferTypeOf(mlir::Type tensor);
int64_t bytesOf(mlir::Type tensorOrBuffer);

/// Declares a variable, renamed if the module has that name already.
VariableOp declareVariable(mlir::SymbolTable &symbols, const llvm::Twine &name,
                           Role role, mlir::Type tensor,
                           std::optional<int64_t> stage = std::nullopt);
mlir::Value createRef(mlir::OpBuilder &builder, VariableOp variable);

} // namespace kerf::dist

#endif // KERF_DIALECTS_DIST_DISTDIALECT_H
