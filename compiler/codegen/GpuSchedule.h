// How a kernel's points are dealt to the threads of a GPU.

#ifndef KERF_COMPILER_CODEGEN_GPUSCHEDULE_H
#define KERF_COMPILER_CODEGEN_GPUSCHEDULE_H

#include "compiler/codegen/KernelAnalysis.h"

namespace kerf::codegen {

inline constexpr int64_t kWarpSize = 32;
/// The widest access of one thread.
inline constexpr int64_t kGpuVectorBytes = 16;

/// Loops that are counted as one, outermost first. The lane loop comes last,
/// and is counted in vectors.
struct FlatLoops {
  llvm::SmallVector<unsigned> loops;
  llvm::SmallVector<int64_t> radices;
  int64_t count = 1;
};

/// Each parallel point belongs to a team of threads, whose members take turns
/// at the reduce points.
struct GpuSchedule {
  /// A thread handles `lanes` consecutive points of this loop at a time.
  std::optional<unsigned> laneLoop;
  int64_t lanes = 1;
  FlatLoops parallel, reduce;

  /// Set if `lanes` does not divide the rows. A row's vectors then start where
  /// this access is aligned, and the points before and after them are `edges`,
  /// which are taken one by one.
  const Access *alignedAccess = nullptr;
  FlatLoops edges;

  /// Powers of two. A team has `teamSize` members in each of `parts` blocks.
  int64_t teamsPerBlock = 1, teamSize = 1;
  int64_t parts = 1;
  /// Neighbouring threads must touch neighbouring memory. Along a row they are
  /// members of one team; across columns they are in different teams.
  bool lanesReduce = false;

  /// A serial kernel's parallel points are repeated for this many owners, in
  /// whole warps. Each runs, in order, the reduce points whose `collisionKey`
  /// is its own number, modulo `owners`.
  int64_t owners = 1;
  mlir::Value collisionKey;

  int64_t getTeamsPerOwner() const {
    return owners == 1
               ? parallel.count
               : llvm::divideCeilSigned(parallel.count, kWarpSize) * kWarpSize;
  }
  int64_t getTeams() const { return owners * getTeamsPerOwner(); }
  int64_t getMembers() const { return teamSize * parts; }
  int64_t getThreadsPerBlock() const { return teamsPerBlock * teamSize; }
  /// A tile is the teams that share blocks.
  int64_t getTiles() const {
    return llvm::divideCeilSigned(getTeams(), teamsPerBlock);
  }
  int64_t getBlocks() const { return getTiles() * parts; }
};

/// Makes an elementwise kernel's rows of odd length a reduce loop, so that each
/// has a team that can align its accesses.
void giveOddRowsTeams(exec::KernelOp kernel);

GpuSchedule scheduleForGpu(const KernelAnalysis &analysis, bool serial);

/// How many turns of `sweep` a thread loads at once, to keep the memory busy.
int64_t countTurnsInFlight(const KernelAnalysis &analysis,
                           const GpuSchedule &plan, const Sweep &sweep);

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_GPUSCHEDULE_H
