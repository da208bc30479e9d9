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

/// Each parallel point belongs to a team of threads in one block, whose members
/// take turns at the reduce points. Both counts are powers of two.
struct GpuSchedule {
  /// A thread handles `lanes` consecutive points of this loop at a time.
  std::optional<unsigned> laneLoop;
  int64_t lanes = 1;
  FlatLoops parallel, reduce;

  int64_t teamsPerBlock = 1, teamSize = 1;
  /// Neighbouring threads must touch neighbouring memory. Along a row they are
  /// members of one team; across columns they are in different teams.
  bool lanesReduce = false;

  /// A serial kernel's parallel points are repeated for this many owners. Each
  /// goes through all reduce points, but runs only those whose `collisionKey`
  /// is its own number, modulo `owners`.
  int64_t owners = 1;
  mlir::Value collisionKey;

  int64_t getTeams() const { return owners * parallel.count; }
  int64_t getThreadsPerBlock() const { return teamsPerBlock * teamSize; }
  int64_t getBlocks() const {
    return llvm::divideCeilSigned(getTeams(), teamsPerBlock);
  }
};

GpuSchedule scheduleForGpu(const KernelAnalysis &analysis, bool serial);

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_GPUSCHEDULE_H
