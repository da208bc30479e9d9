#include "runtime/cuda/Communicators.h"

#include "runtime/cuda/Device.h"
#include "runtime/cuda/Rendezvous.h"
#include "runtime/format/Error.h"

#include <atomic>

namespace kerf::runtime::cuda {

constexpr std::chrono::milliseconds kWatchPeriod(100);
static_assert(kWatchPeriod < kBeatPeriod);
/// How long the rank's own thread gets to notice an abort.
constexpr std::chrono::seconds kGrace(5);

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

Communicators::Communicators(const BackendOptions &options, Progress &progress)
    : timeoutSeconds(options.timeoutSeconds), abandon(options.abandon),
      progress(progress) {
  const World &world = options.world;
  std::string action = "meet the other ranks at " + meetingAddress();
  // With NCCL_COMM_ID set, every rank derives the same id from that address.
  ncclUniqueId id;
  check(ncclGetUniqueId(&id), action);
  ncclConfig_t config = nonBlocking();
  check(ncclCommInitRankConfig(&all.emplace_back(),
                               static_cast<int>(world.size), id,
                               static_cast<int>(world.rank), &config),
        action);
  try {
    await(all.front(), action);
  } catch (const Failure &) {
    // No watchdog runs yet, so the error must not wait for the abort to end.
    for (std::jthread &thread : aborts)
      thread.detach();
    throw;
  }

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
  for (AwakeClock waited; !group.load(); std::this_thread::yield())
    checkPatience(world(), waited.seconds(), action);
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
  AwakeClock waited;
  ncclResult_t state;
  while ((state = stateOf(communicator)) == ncclInProgress) {
    // Queueing takes microseconds. Only connecting takes long enough to sleep.
    if (std::chrono::duration<double>(waited.seconds()) < kWatchPeriod) {
      std::this_thread::yield();
      continue;
    }
    checkPatience(communicator, waited.seconds(), action);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  check(state, action);
}

void Communicators::checkPatience(ncclComm_t communicator, double waitedSeconds,
                                  std::string_view action) {
  check(stateOf(communicator), action);
  pollForErrors();
  // A rank that never arrives causes no error that NCCL could report.
  if (waitedSeconds > timeoutSeconds)
    abort("cannot " + std::string(action) + ": no answer in " + spellTimeout());
  throwFailure();
}

void Communicators::pollForErrors() {
  if (!failure.empty())
    return;
  std::optional<Progress::Stall> first = progress.findFirstUnfinished();
  for (ncclComm_t communicator : all)
    if (ncclResult_t state = communicator ? stateOf(communicator) : ncclSuccess;
        isError(state))
      return abort("lost contact with another rank" +
                   (first ? " while waiting for " + first->name : "") + ": " +
                   explain(state));
  if (first && first->seconds > timeoutSeconds)
    abort("waited for " + first->name + " for " + spellTimeout());
}

std::string Communicators::spellTimeout() const {
  return describeTimeout(timeoutSeconds) +
         "; another rank is stopped, cut off or slow";
}

void Communicators::abort(std::string reason) {
  if (!failure.empty())
    return;
  failure = std::move(reason);
  // An abort waits for the GPU, which another communicator's kernel may hold
  // until its own abort. So they all start at once.
  int gpu = 0;
  cudaGetDevice(&gpu);
  for (ncclComm_t communicator : all)
    if (communicator)
      aborts.emplace_back([gpu, communicator] {
        cudaSetDevice(gpu);
        ncclCommAbort(communicator);
      });
}

void Communicators::throwFailure() {
  wasThrown = !failure.empty();
  if (wasThrown)
    throw Failure(failure);
}

void Communicators::watch(const std::stop_token &stop, int gpu) {
  cudaSetDevice(gpu);
  std::unique_lock lock(mutex);
  auto sleep = [&](auto time) {
    wakeUp.wait_for(lock, stop, time, [] { return false; });
  };
  for (; failure.empty() && !stop.stop_requested(); pollForErrors())
    sleep(kWatchPeriod);
  sleep(kGrace);
  if (!stop.stop_requested() && !wasThrown && abandon)
    abandon(failure);
}

} // namespace kerf::runtime::cuda
