#include "passes/planner/Plan.h"

#include <algorithm>

namespace kerf::planner {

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

std::vector<Plan> frontOf(std::vector<Plan> plans) {
  std::ranges::stable_sort(plans, {}, [](const Plan &plan) {
    return std::pair(plan.stepSeconds, plan.peakBytes());
  });
  std::vector<Plan> front;
  for (Plan &plan : plans)
    if (front.empty() || plan.peakBytes() < front.back().peakBytes())
      front.push_back(std::move(plan));
  return front;
}

} // namespace kerf::planner
