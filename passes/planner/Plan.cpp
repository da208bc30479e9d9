#include "passes/planner/Plan.h"
#include "passes/planner/Program.h"

#include <algorithm>

namespace kerf::planner {

int64_t Program::layers() const {
  int64_t count = 0;
  for (const BlockKind &kind : kinds)
    count += blocks[kind.block].isLayer ? kind.count : 0;
  return count;
}

Memory &Memory::operator+=(const Memory &other) {
  weightBytes += other.weightBytes;
  gradientBytes += other.gradientBytes;
  optimizerBytes += other.optimizerBytes;
  activationBytes += other.activationBytes;
  reservedBytes += other.reservedBytes;
  return *this;
}

static double busySeconds(const StageCost &stage) {
  return stage.computeSeconds + stage.communicationSeconds;
}

const StageCost &Plan::busiest() const {
  return *std::ranges::max_element(stages, {}, busySeconds);
}

const StageCost &Plan::fullest() const {
  return *std::ranges::max_element(stages, {}, [](const StageCost &stage) {
    return stage.memory.totalBytes();
  });
}

double Plan::bubbleSeconds() const {
  return stages.size() == 1
             ? 0
             : std::max(0.0, stepSeconds - busySeconds(busiest()));
}

int64_t Plan::communicationBytes() const {
  return std::ranges::max(stages, {}, &StageCost::communicationBytes)
      .communicationBytes;
}

} // namespace kerf::planner
