// A lowered module as the proofs see it: one program for all ranks of a stage.

#ifndef KERF_PASSES_PROVE_EXECUTABLE_H
#define KERF_PASSES_PROVE_EXECUTABLE_H

#include "dialects/dist/DistDialect.h"
#include "dialects/exec/CommandOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kerf::prove {

/// Each starts and ends with nothing in flight, so each is proved alone.
inline constexpr std::array kStagePrograms = {dist::StageProgram::Step,
                                              dist::StageProgram::Update,
                                              dist::StageProgram::Evaluate};

class Executable {
public:
  /// One of the programs that every stage has, or that none has.
  Executable(mlir::ModuleOp module, dist::StageProgram program);

  /// Checks what both proofs rest on: each stage of the mesh has one program,
  /// that program ends, and its axes tell the ranks of one stage apart.
  mlir::LogicalResult verify();

  /// Without the axes in time.
  const Mesh &mesh() const { return devices; }
  /// By index, once verified.
  llvm::ArrayRef<dist::StageOp> stages() const { return programs; }

  template <typename Op>
  Op lookup(mlir::FlatSymbolRefAttr name) const {
    return symbols.lookup<Op>(name.getAttr());
  }

  /// `stage 1 (ranks 4 to 7)`
  std::string nameOf(int64_t stage) const;
  /// Starts an error at `op` with the stage's name.
  mlir::InFlightDiagnostic emitError(int64_t stage, mlir::Operation *op) const;

private:
  mlir::LogicalResult verifyCall(int64_t stage, mlir::Operation *call,
                                 mlir::FlatSymbolRefAttr callee);
  mlir::LogicalResult verifyAxes(int64_t stage, mlir::Operation *op,
                                 mlir::Attribute axes) const;

  mlir::SymbolTable symbols;
  Mesh devices;
  llvm::SmallVector<dist::StageOp> programs;
  /// False while a function's own callees are being verified.
  llvm::DenseMap<mlir::Operation *, bool> isVerified;
};

/// Visits each `dist.run` and `dist.exchange` as often as a step performs it,
/// with what the loops around it add to its micro-batches.
mlir::LogicalResult unroll(
    dist::StageOp stage,
    llvm::function_ref<mlir::LogicalResult(mlir::Operation *, int64_t)> visit);

/// All that the members of a collective must agree on, in words:
/// `all_reduce of 4xf32 over {dp:2} across stages [0, 3]`.
std::string signatureOf(exec::CollectiveOp collective);

/// `4xf32`
std::string toString(mlir::MemRefType buffer);

/// `exec.gemm in @forward0`, or `the send of @x to stage 1`.
std::string describe(mlir::Operation *op);
/// Followed by `for micro-batch 3`. A message adds its own number to `micro`.
std::string describe(mlir::Operation *op, int64_t micro);

/// What a `dist.send` and a `dist.receive` have in common.
struct Message {
  explicit Message(mlir::Operation *op);

  bool isSend = false;
  mlir::FlatSymbolRefAttr variable;
  int64_t peer = 0, micro = 0;
};

} // namespace kerf::prove

#endif // KERF_PASSES_PROVE_EXECUTABLE_H
