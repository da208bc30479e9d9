// Which of the queued collectives and exchanges the GPU has finished.

#ifndef KERF_RUNTIME_CUDA_PROGRESS_H
#define KERF_RUNTIME_CUDA_PROGRESS_H

#include "runtime/AwakeClock.h"
#include "runtime/cuda/Kernels.h"

#include <deque>
#include <mutex>
#include <optional>
#include <set>

namespace kerf::runtime::cuda {

/// The cubin of Count.cu. This needs no GPU.
std::string compileCount(int architecture);

/// After each operation, its lane adds one to a count in the host's memory.
/// Unlike an event, that can be read while a graph is captured or runs, and
/// without a call to CUDA, which a stuck GPU may block.
class Progress {
public:
  struct Operation {
    Lane lane;
    const std::string *name;
  };
  using Operations = std::vector<Operation>;

  explicit Progress(const Device &device);

  /// Follows the operation that was last queued on `lane`.
  void track(Lane lane, std::string_view name);
  /// With a list, tracked operations are being captured, and go there.
  void divert(Operations *list) { captured = list; }
  /// For each launch of the graph that holds them.
  void expect(std::span<const Operation> operations);

  struct Stall {
    std::string name;
    /// Since it was queued or any operation finished.
    double seconds;
  };
  /// The first unfinished operation; whatever else it waits for is compute.
  /// Any thread may ask, and one must as often as `AwakeClock` needs.
  std::optional<Stall> findFirstUnfinished();

private:
  using Counts = std::array<int64_t, kLaneCount>;
  struct Expected {
    Operation operation;
    /// Its lane's count once it has finished.
    int64_t count;
  };

  void dropFinished();

  const Device &device;
  Kernels kernels;
  PinnedMemory memory;
  int64_t *countsOnHost, *countsOnGpu = nullptr;
  std::set<std::string, std::less<>> names;
  Operations *captured = nullptr;

  std::mutex mutex;
  std::deque<Expected> unfinished;
  Counts queued = {}, finished = {};
  AwakeClock sinceChange;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_PROGRESS_H
