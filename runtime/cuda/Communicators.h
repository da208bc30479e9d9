// The life of a rank's NCCL communicators, and their end when a peer fails.

#ifndef KERF_RUNTIME_CUDA_COMMUNICATORS_H
#define KERF_RUNTIME_CUDA_COMMUNICATORS_H

#include "runtime/cuda/Progress.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <nccl.h>
#include <string>
#include <string_view>
#include <thread>

namespace kerf::runtime::cuda {

/// A collective whose peer has died or stopped spins on the GPU for ever, and
/// the host then blocks in whichever CUDA call finds the queue full. So a
/// thread watches for NCCL's asynchronous errors and for the timeout, and
/// aborts the communicators, which lets the streams drain. From then on every
/// method throws `Failure`.
class Communicators {
public:
  /// Returns when all ranks have met.
  Communicators(const BackendOptions &options, Progress &progress);
  /// Waits for the queued operations, unless an exception is on its way.
  ~Communicators();

  ncclComm_t world() const { return all.front(); }
  /// All ranks call it together. It gives null for a negative color.
  ncclComm_t split(int color, int key);

  /// Runs `calls` as one NCCL group, and returns when they are on their stream.
  template <typename Calls>
  void issue(ncclComm_t communicator, std::string_view name, Calls calls) {
    std::lock_guard lock(mutex);
    throwFailure();
    std::string action = "start " + std::string(name);
    check(ncclGroupStart(), action);
    ncclResult_t issued = calls(), ended = ncclGroupEnd();
    check(issued, action);
    check(ended, action);
    await(communicator, action);
  }

  /// Results are void unless this returns after they have been computed.
  void throwIfFailed();

private:
  // These need the mutex.
  void check(ncclResult_t status, std::string_view action);
  void await(ncclComm_t communicator, std::string_view action);
  void checkPatience(ncclComm_t communicator, double waitedSeconds,
                     std::string_view action);
  void pollForErrors();
  void abort(std::string reason);
  void throwFailure();
  std::string spellTimeout() const;

  void watch(const std::stop_token &stop, int gpu);

  double timeoutSeconds;
  std::function<void(const std::string &)> abandon;
  Progress &progress;

  std::mutex mutex;
  /// NCCL fills an element in from another thread, so none may move.
  std::deque<ncclComm_t> all;
  std::string failure;
  bool wasThrown = false;
  /// An abort frees the GPU at once, but ends only after the graphs that hold
  /// its communicator.
  std::vector<std::jthread> aborts;
  std::condition_variable_any wakeUp;
  std::jthread watchdog;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_COMMUNICATORS_H
