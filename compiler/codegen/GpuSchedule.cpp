#include "compiler/codegen/GpuSchedule.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

using namespace mlir;

namespace kerf::codegen {
namespace {

constexpr int64_t kUsualBlockThreads = 256;
constexpr int64_t kColumnBlockThreads = 512;
constexpr int64_t kMaxBlockThreads = 1024;
/// About what it takes to keep a large GPU's memory busy: an H100 needs 3 MB of
/// loads in flight, and more while its threads compute.
constexpr int64_t kBusyThreads = 131072, kBytesInFlight = 64;
constexpr int64_t kBusyBlocks = 128;
/// More would need more registers than a block has, or leave room for too few
/// blocks.
constexpr int64_t kBlockBytesInFlight = 32768, kOpsInFlight = 32;
/// Fewer, and combining the threads' results costs more than computing them.
constexpr int64_t kVectorsPerThread = 4;
/// Likewise for the blocks that a reduction could fill.
constexpr int64_t kFewestParts = 8;
/// The least that the GPU reads from memory at once, and what it reads best.
constexpr int64_t kSectorBytes = 32, kLineBytes = 128;
constexpr int64_t kMaxLanes = 8;
/// In a shorter row, too many of the points would be edges.
constexpr int64_t kShortestOddRow = 64;
constexpr int64_t kMaxOwners = 1024;

int64_t roundUpToPowerOf2(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

/// Among the accesses that are contiguous along `loop`, the largest of those
/// whose elements' size carries the most bytes. Null if there are none.
const Access *findMainAccess(const KernelAnalysis &analysis, unsigned loop) {
  SmallVector<const Access *> contiguous;
  std::map<int64_t, int64_t> bytesBySize;
  for (const Access &access : analysis.accesses)
    if (access.strides[loop] == 1 && !analysis.isScattered(access, loop)) {
      contiguous.push_back(&access);
      bytesBySize[access.getElementBytes()] += analysis.getBytes(access);
    }
  if (contiguous.empty())
    return nullptr;
  return std::ranges::max(contiguous, {}, [&](const Access *access) {
    return std::pair(bytesBySize[access->getElementBytes()],
                     analysis.getBytes(*access));
  });
}

void chooseLanes(const KernelAnalysis &analysis, GpuSchedule &plan) {
  plan.laneLoop = analysis.chooseLaneLoop(kGpuVectorBytes / sizeof(float));
  if (!plan.laneLoop)
    return;
  int64_t size = analysis.sizes[*plan.laneLoop];
  plan.lanesReduce = analysis.isReduceLoop(*plan.laneLoop);
  const Access *main = findMainAccess(analysis, *plan.laneLoop);
  if (!main)
    return;
  plan.lanes = std::min(kGpuVectorBytes / main->getElementBytes(), kMaxLanes);
  if (size % plan.lanes != 0 && size >= kShortestOddRow)
    plan.alignedAccess = main;
}

FlatLoops flatten(const KernelAnalysis &analysis, ArrayRef<unsigned> loops,
                  std::optional<unsigned> laneLoop, int64_t laneRadix) {
  FlatLoops flat{SmallVector<unsigned>(loops), {}};
  auto moveInnermost = [&](std::optional<unsigned> loop) {
    std::ranges::stable_partition(
        flat.loops, [&](unsigned other) { return other != loop; });
  };
  // In a transpose, blocks that run together then share what they gather.
  if (laneLoop)
    moveInnermost(analysis.findCrossingLoop(*laneLoop));
  moveInnermost(laneLoop);
  for (unsigned loop : flat.loops) {
    flat.radices.push_back(loop == laneLoop ? laneRadix : analysis.sizes[loop]);
    flat.count *= flat.radices.back();
  }
  return flat;
}

void flattenLoops(const KernelAnalysis &analysis, GpuSchedule &plan) {
  int64_t size = plan.laneLoop ? analysis.sizes[*plan.laneLoop] : 1;
  if (!plan.lanesReduce)
    plan.alignedAccess = nullptr;
  if (!plan.alignedAccess)
    plan.lanes = std::gcd(plan.lanes, size);
  // Wherever a row starts, it has as many vectors.
  int64_t vectors =
      (size - (plan.alignedAccess ? plan.lanes - 1 : 0)) / plan.lanes;
  plan.parallel =
      flatten(analysis, analysis.parallelLoops, plan.laneLoop, vectors);
  plan.reduce = flatten(analysis, analysis.reduceLoops, plan.laneLoop, vectors);
  if (plan.alignedAccess)
    plan.edges = flatten(analysis, analysis.reduceLoops, plan.laneLoop,
                         size - vectors * plan.lanes);
}

int64_t getUsefulTeamSize(const GpuSchedule &plan) {
  return roundUpToPowerOf2(plan.reduce.count / kVectorsPerThread);
}

void shapeRows(GpuSchedule &plan) {
  int64_t least = std::min(kWarpSize, roundUpToPowerOf2(plan.reduce.count));
  plan.teamSize = std::clamp(getUsefulTeamSize(plan), least, kMaxBlockThreads);
  plan.teamsPerBlock = std::max<int64_t>(1, kUsualBlockThreads / plan.teamSize);
}

/// With a block for each tile, few columns are cut into narrow tiles to occupy
/// the GPU.
void shapeColumns(GpuSchedule &plan, int64_t vectorBytes) {
  int64_t teams = kWarpSize;
  while (teams * vectorBytes > kSectorBytes &&
         plan.parallel.count < teams * kBusyBlocks)
    teams /= 2;
  plan.teamsPerBlock = std::min(teams, roundUpToPowerOf2(plan.parallel.count));
  plan.teamSize = std::min(getUsefulTeamSize(plan),
                           kColumnBlockThreads / plan.teamsPerBlock);
}

/// Gives the teams members in several blocks, if they are too few to occupy the
/// GPU and long enough to be worth it. Blocks cannot wait for each other, so
/// there must be no second sweep.
void splitTeams(GpuSchedule &plan, int64_t vectorBytes) {
  GpuSchedule split = plan;
  split.teamsPerBlock =
      plan.lanesReduce ? 1
                       : std::min({kLineBytes / vectorBytes, kWarpSize,
                                   roundUpToPowerOf2(plan.parallel.count)});
  split.teamSize = kUsualBlockThreads / split.teamsPerBlock;
  int64_t useful = plan.reduce.count / (split.teamSize * kVectorsPerThread);
  split.parts =
      std::min(useful, kBusyThreads / kUsualBlockThreads / split.getTiles());
  if (useful >= kFewestParts && split.parts > 1)
    plan = split;
}

} // namespace

void giveOddRowsTeams(exec::KernelOp kernel) {
  KernelAnalysis analysis(kernel);
  if (!analysis.reduceLoops.empty() || !analysis.sweeps.empty())
    return;
  GpuSchedule plan;
  chooseLanes(analysis, plan);
  if (plan.laneLoop && plan.alignedAccess && !kernel.getSerial())
    kernel.setReduce(ArrayRef<int64_t>(*plan.laneLoop));
}

GpuSchedule scheduleForGpu(const KernelAnalysis &analysis, bool serial) {
  GpuSchedule plan;
  chooseLanes(analysis, plan);

  int64_t elementBytes = kGpuVectorBytes / plan.lanes;
  flattenLoops(analysis, plan);
  int64_t vectorBytes = plan.lanes * elementBytes;

  plan.teamsPerBlock = kUsualBlockThreads;
  if (serial) {
    plan.collisionKey = analysis.findCollisionKey();
    if (plan.collisionKey)
      plan.owners =
          std::min({roundUpToPowerOf2(kBusyThreads / plan.parallel.count),
                    getUsefulTeamSize(plan), kMaxOwners});
  } else if (plan.lanesReduce) {
    shapeRows(plan);
  } else if (plan.parallel.count < kBusyThreads / 2 &&
             getUsefulTeamSize(plan) > 1) {
    shapeColumns(plan, vectorBytes);
  }

  // No more teams than there is work for, but whole warps, as shuffles need.
  plan.teamsPerBlock =
      std::max(std::min(plan.teamsPerBlock, roundUpToPowerOf2(plan.getTeams())),
               kWarpSize / plan.teamSize);
  if (!serial && analysis.sweeps.size() == 1)
    splitTeams(plan, vectorBytes);
  return plan;
}

int64_t countTurnsInFlight(const KernelAnalysis &analysis,
                           const GpuSchedule &plan, const Sweep &sweep) {
  int64_t bytes = 0, ops = 0;
  for (Operation *op : sweep.inputs) {
    if (llvm::none_of(analysis.reduceLoops, [&](unsigned loop) {
          return analysis.getLoops(op)[loop];
        }))
      continue;
    ++ops;
    if (std::optional<Access> load = Access::of(op))
      bytes += plan.lanes * load->getElementBytes();
  }
  if (bytes == 0)
    return 1;
  int64_t room =
      std::min(kBytesInFlight, kBlockBytesInFlight / plan.getThreadsPerBlock());
  return std::clamp<int64_t>(std::min(room / bytes, kOpsInFlight / ops), 1,
                             kVectorsPerThread);
}

} // namespace kerf::codegen
