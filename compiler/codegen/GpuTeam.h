// A GPU thread's place in its team, and how a team's members combine their
// results: by shuffles, through shared memory, and through global memory.

#ifndef KERF_COMPILER_CODEGEN_GPUTEAM_H
#define KERF_COMPILER_CODEGEN_GPUTEAM_H

#include "compiler/codegen/BufferAccess.h"
#include "compiler/codegen/GpuSchedule.h"

#include "llvm/ADT/StringSet.h"

namespace kerf::codegen {

/// Every thread of a block must reach what these methods emit.
class GpuTeam {
public:
  /// Reads the thread's registers. Variables are defined before `kernel`.
  GpuTeam(LoopBuilder &builder, const GpuSchedule &plan, exec::KernelOp kernel);

  /// Gives every member in this block the same bits: the combination of their
  /// `totals`.
  Values combineInBlock(const Sweep &sweep, Values totals);
  /// For a team in several blocks. Runs `finish` in the last of them to get
  /// here, with the combination of what `combineInBlock` gave in each.
  void combineBlocks(const Sweep &sweep, mlir::ValueRange totals,
                     llvm::function_ref<void(mlir::ValueRange)> finish);

  /// Among all teams. It may be past the last.
  mlir::Value number;
  /// In the whole team, and among its members in this block.
  mlir::Value member, memberInBlock;

private:
  mlir::Value swapInWarp(mlir::Value value, int64_t distance);
  mlir::Value combineWarps(exec::ReduceOp reduction, mlir::Value total,
                           int64_t membersPerWarp);
  mlir::Value arriveLast();
  /// This team's total in `row` of a table with a column for each of a block's
  /// teams.
  BufferAccess locate(mlir::Value table, mlir::Value row);
  /// Defines it on first use. In global memory it starts as zeros.
  mlir::Value getVariable(llvm::StringRef name, mlir::Type element,
                          int64_t count, bool isShared);

  LoopBuilder &b;
  const GpuSchedule &plan;
  exec::KernelOp kernel;
  /// Of a team's total.
  int64_t lanes;
  mlir::Value thread, teamInBlock, tile, part;
  llvm::StringSet<> variables;
};

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_GPUTEAM_H
