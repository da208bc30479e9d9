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
inline constexpr llvm::StringLiteral kStrategyAttr = "dist.strategy";
/// On a block's call.
inline constexpr llvm::StringLiteral kStageAttr = "dist.stage";
/// On a call that belongs to the backward pass.
inline constexpr llvm::StringLiteral kBackwardAttr = "dist.backward";
/// On a `graph.output` of one device: the sharded type of the whole.
inline constexpr llvm::StringLiteral kGlobalAttr = "dist.global";

Mesh meshOf(mlir::ModuleOp module);
/// The axes that split the batch: across replicas, and then in time.
Axes batchAxesOf(const Mesh &mesh);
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
