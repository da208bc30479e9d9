#include "compiler/codegen/GpuSchedule.h"

#include <algorithm>
#include <bit>
#include <numeric>

using namespace mlir;

namespace kerf::codegen {
namespace {

constexpr int64_t kUsualBlockThreads = 256;
constexpr int64_t kColumnBlockThreads = 512;
constexpr int64_t kMaxBlockThreads = 1024;
/// About what it takes to keep a large GPU's memory busy.
constexpr int64_t kBusyThreads = 65536;
constexpr int64_t kBusyBlocks = 128;
/// Fewer, and combining the threads' results costs more than computing them.
constexpr int64_t kVectorsPerThread = 4;
/// The least that the GPU reads from memory at once.
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kMaxLanes = 8;
constexpr int64_t kMaxOwners = 256;

int64_t roundUpToPowerOf2(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

/// The smallest element among the accesses that are contiguous along `loop`.
std::optional<int64_t> getContiguousBytes(const KernelAnalysis &analysis,
                                          unsigned loop) {
  std::optional<int64_t> bytes;
  for (const Access &access : analysis.accesses)
    if (access.strides[loop] == 1 && !analysis.isScattered(access, loop))
      bytes = std::min(bytes.value_or(INT64_MAX), access.getElementBytes());
  return bytes;
}

FlatLoops flatten(const KernelAnalysis &analysis, ArrayRef<unsigned> loops,
                  const GpuSchedule &plan) {
  FlatLoops flat{SmallVector<unsigned>(loops), {}};
  auto moveInnermost = [&](std::optional<unsigned> loop) {
    std::ranges::stable_partition(
        flat.loops, [&](unsigned other) { return other != loop; });
  };
  // In a transpose, blocks that run together then share what they gather.
  if (plan.laneLoop)
    moveInnermost(analysis.findCrossingLoop(*plan.laneLoop));
  moveInnermost(plan.laneLoop);
  for (unsigned loop : flat.loops) {
    flat.radices.push_back(analysis.sizes[loop] /
                           (loop == plan.laneLoop ? plan.lanes : 1));
    flat.count *= flat.radices.back();
  }
  return flat;
}

int64_t getUsefulTeamSize(const GpuSchedule &plan) {
  return roundUpToPowerOf2(plan.reduce.count / kVectorsPerThread);
}

void shapeRows(GpuSchedule &plan) {
  int64_t least = std::min(kWarpSize, roundUpToPowerOf2(plan.reduce.count));
  plan.teamSize = std::clamp(getUsefulTeamSize(plan), least, kMaxBlockThreads);
  plan.teamsPerBlock = std::max<int64_t>(1, kUsualBlockThreads / plan.teamSize);
}

/// A block cannot share its columns with another, so few columns are cut into
/// narrow tiles to occupy the GPU.
void shapeColumns(GpuSchedule &plan, int64_t vectorBytes) {
  int64_t teams = kWarpSize;
  while (teams * vectorBytes > kSectorBytes &&
         plan.parallel.count < teams * kBusyBlocks)
    teams /= 2;
  plan.teamsPerBlock = std::min(teams, roundUpToPowerOf2(plan.parallel.count));
  plan.teamSize = std::min(getUsefulTeamSize(plan),
                           kColumnBlockThreads / plan.teamsPerBlock);
}

} // namespace

GpuSchedule scheduleForGpu(const KernelAnalysis &analysis, bool serial) {
  GpuSchedule plan;
  plan.laneLoop = analysis.chooseLaneLoop(kGpuVectorBytes / sizeof(float));
  int64_t elementBytes = kGpuVectorBytes;
  if (plan.laneLoop) {
    unsigned lane = *plan.laneLoop;
    elementBytes = getContiguousBytes(analysis, lane).value_or(elementBytes);
    plan.lanes = std::gcd(std::min(kGpuVectorBytes / elementBytes, kMaxLanes),
                          analysis.sizes[lane]);
    plan.lanesReduce = analysis.isReduceLoop(lane);
  }
  plan.parallel = flatten(analysis, analysis.parallelLoops, plan);
  plan.reduce = flatten(analysis, analysis.reduceLoops, plan);

  plan.teamsPerBlock = kUsualBlockThreads;
  if (serial) {
    plan.collisionKey = analysis.findCollisionKey();
    if (plan.collisionKey)
      plan.owners =
          std::min({roundUpToPowerOf2(kBusyThreads / plan.parallel.count),
                    getUsefulTeamSize(plan), kMaxOwners});
  } else if (plan.lanesReduce) {
    shapeRows(plan);
  } else if (plan.parallel.count < kBusyThreads &&
             getUsefulTeamSize(plan) > 1) {
    shapeColumns(plan, plan.lanes * elementBytes);
  }

  // No more teams than there is work for, but whole warps, as shuffles need.
  plan.teamsPerBlock =
      std::max(std::min(plan.teamsPerBlock, roundUpToPowerOf2(plan.getTeams())),
               kWarpSize / plan.teamSize);
  return plan;
}

} // namespace kerf::codegen
