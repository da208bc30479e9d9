#include "runtime/cuda/Progress.h"

#include "runtime/cuda/Nvrtc.h"

#include <algorithm>
#include <atomic>

namespace kerf::runtime::cuda {

constexpr const char *kSource =
#include "Count.cu.inc"
    ;

std::string compileCount(int architecture) {
  return compileCubin("Count.cu", kSource, {}, architecture);
}

Progress::Progress(const Device &device)
    : device(device),
      kernels(compileCount(device.architecture()),
              std::array{format::Kernel{"countOne", {1, 1, 1}, {32, 1, 1}}}),
      memory(device.allocatePinned(sizeof(Counts))),
      countsOnHost(static_cast<int64_t *>(memory.get())) {
  std::fill_n(countsOnHost, kLaneCount, 0);
  void *mapped = nullptr;
  check(cudaHostGetDevicePointer(&mapped, memory, 0), "map host memory");
  countsOnGpu = static_cast<int64_t *>(mapped);
}

void Progress::track(Lane lane, std::string_view name) {
  auto known = names.find(name);
  if (known == names.end())
    known = names.emplace(name).first;
  Operation operation{lane, &*known};
  if (captured)
    captured->push_back(operation);
  else
    expect({&operation, 1});
  kernels.launch(0,
                 std::array<void *, 1>{countsOnGpu + static_cast<size_t>(lane)},
                 device.communication(lane));
}

void Progress::expect(std::span<const Operation> operations) {
  std::lock_guard lock(mutex);
  dropFinished();
  if (unfinished.empty())
    sinceChange = {};
  for (const Operation &operation : operations)
    unfinished.push_back(
        {operation, ++queued[static_cast<size_t>(operation.lane)]});
}

std::optional<Progress::Stall> Progress::findFirstUnfinished() {
  std::lock_guard lock(mutex);
  dropFinished();
  if (unfinished.empty())
    return std::nullopt;
  return Stall{*unfinished.front().operation.name, sinceChange.seconds()};
}

void Progress::dropFinished() {
  for (size_t lane = 0; lane < kLaneCount; ++lane)
    if (int64_t count = std::atomic_ref(countsOnHost[lane]).load();
        std::exchange(finished[lane], count) != count)
      sinceChange = {};
  auto hasFinished = [&](const Expected &each) {
    return each.count <= finished[static_cast<size_t>(each.operation.lane)];
  };
  while (!unfinished.empty() && hasFinished(unfinished.front()))
    unfinished.pop_front();
}

} // namespace kerf::runtime::cuda
