#include "runtime/cuda/Communicators.h"

#include "runtime/cuda/Device.h"
#include "runtime/cuda/Rendezvous.h"
#include "runtime/format/Error.h"

#include <atomic>
#include <vector>

namespace kerf::runtime::cuda {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kWatchPeriod(100);
/// A rank that never arrives causes no error that NCCL could report.
constexpr std::chrono::minutes kPatience(10);

/// Only a communicator that does not block can be aborted while it connects.
static ncclConfig_t nonBlocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

static bool isError(ncclResult_t status) {
  return status != ncclSuccess && status != ncclInProgress;
}

static ncclResult_t stateOf(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  ncclResult_t asked = ncclCommGetAsyncError(communicator, &state);
  return asked == ncclSuccess ? state : asked;
}

static std::string explain(ncclResult_t status) {
  std::string_view detail = ncclGetLastError(nullptr);
  detail = detail.substr(0, detail.find('\n'));
  return ncclGetErrorString(status) +
         (detail.empty() ? "" : " (" + std::string(detail) + ")");
}

Communicators::Communicators(const World &world) {
  std::string action = "meet the other ranks at " + meetingAddress();
  // With NCCL_COMM_ID set, every rank derives the same id from that address.
  ncclUniqueId id;
  check(ncclGetUniqueId(&id), action);
  ncclConfig_t config = nonBlocking();
  check(ncclCommInitRankConfig(&all.emplace_back(),
                               static_cast<int>(world.size), id,
                               static_cast<int>(world.rank), &config),
        action);
  await(all.front(), action);

  int gpu = 0;
  cuda::check(cudaGetDevice(&gpu), action);
  watchdog = std::jthread(
      [this, gpu](const std::stop_token &stop) { watch(stop, gpu); });
}

Communicators::~Communicators() {
  if (std::uncaught_exceptions() == 0)
    cudaDeviceSynchronize();
  watchdog.request_stop();
  watchdog.join();
  if (std::uncaught_exceptions() > 0) {
    abort("this rank failed");
    return;
  }
  try {
    // A send's kernel ends before its bytes have left; finalizing flushes them.
    for (; failure.empty() && !all.empty(); all.pop_back()) {
      if (!all.back())
        continue;
      check(ncclCommFinalize(all.back()), "leave the other ranks");
      await(all.back(), "leave the other ranks");
      ncclCommDestroy(all.back());
    }
  } catch (const Failure &) { // NOLINT(bugprone-empty-catch)
    // This rank's work is done, and its communicators have been aborted.
  }
}

ncclComm_t Communicators::split(int color, int key) {
  std::string_view action = "form a group of ranks";
  std::lock_guard lock(mutex);
  throwFailure();
  ncclConfig_t config = nonBlocking();
  std::atomic_ref group(all.emplace_back());
  check(ncclCommSplit(world(), color < 0 ? NCCL_SPLIT_NOCOLOR : color, key,
                      &all.back(), &config),
        action);
  await(world(), action);
  if (color < 0)
    return nullptr;
  // The parent can be ready before its child has been handed over.
  while (!group.load()) {
    check(stateOf(world()), action);
    std::this_thread::yield();
  }
  await(group, action);
  return group;
}

void Communicators::throwIfFailed() {
  std::lock_guard lock(mutex);
  pollForErrors();
  throwFailure();
}

void Communicators::check(ncclResult_t status, std::string_view action) {
  if (!isError(status))
    return;
  abort("cannot " + std::string(action) + ": " + explain(status));
  throwFailure();
}

void Communicators::await(ncclComm_t communicator, std::string_view action) {
  Clock::time_point start = Clock::now();
  ncclResult_t state;
  while ((state = stateOf(communicator)) == ncclInProgress) {
    // Queueing takes microseconds. Only connecting takes long enough to sleep.
    Clock::duration waited = Clock::now() - start;
    if (waited < kWatchPeriod) {
      std::this_thread::yield();
      continue;
    }
    if (waited > kPatience)
      abort("cannot " + std::string(action) + ": no answer in " +
            std::to_string(kPatience.count()) + " minutes");
    check(stateOf(communicator), action);
    pollForErrors();
    throwFailure();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  check(state, action);
}

void Communicators::pollForErrors() {
  for (ncclComm_t communicator : all) {
    if (!failure.empty())
      return;
    ncclResult_t state = communicator ? stateOf(communicator) : ncclSuccess;
    if (isError(state))
      abort("lost contact with another rank: " + explain(state));
  }
}

void Communicators::abort(std::string reason) {
  if (!failure.empty())
    return;
  failure = std::move(reason);
  // An abort waits for the GPU, which another communicator's kernel may hold
  // until its own abort. So they all start at once.
  int gpu = 0;
  cudaGetDevice(&gpu);
  std::vector<std::jthread> aborts;
  for (ncclComm_t communicator : all)
    if (communicator)
      aborts.emplace_back([gpu, communicator] {
        cudaSetDevice(gpu);
        ncclCommAbort(communicator);
      });
}

void Communicators::throwFailure() const {
  if (!failure.empty())
    throw Failure(failure);
}

void Communicators::watch(const std::stop_token &stop, int gpu) {
  cudaSetDevice(gpu);
  std::unique_lock lock(mutex);
  while (!stop.stop_requested()) {
    pollForErrors();
    wakeUp.wait_for(lock, stop, kWatchPeriod, [] { return false; });
  }
}

} // namespace kerf::runtime::cuda
