#include "test/emulator/Streams.h"

#include "test/emulator/Capture.h"
#include "test/emulator/Fault.h"
#include "test/emulator/Handles.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <optional>
#include <random>
#include <utility>

namespace kerf::emulator {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPatience(60);

struct Work {
  std::string name;
  std::function<bool()> advance;
};

struct Stream {
  std::deque<Work> queue;
};

struct Event {
  /// Of its latest record. A wait is for the one that was latest then.
  std::shared_ptr<std::optional<Clock::time_point>> time;
  /// In its place, if that record was captured.
  std::optional<CapturePoint> point;
  bool isTimed = false;
};

std::vector<std::shared_ptr<Stream>> streams;
std::minstd_rand order;

/// The first answer holds, as CUDA reads the variable when it starts.
bool loadsEagerly() {
  static const bool isEager = [] {
    const char *mode = std::getenv("CUDA_MODULE_LOADING");
    return mode && std::string_view(mode) == "EAGER";
  }();
  return isEager;
}

struct {
  std::mutex mutex;
  std::condition_variable changed;
  bool isWoken = false;
} host;

bool runAhead(Stream &stream) {
  size_t before = stream.queue.size();
  while (!stream.queue.empty() && stream.queue.front().advance())
    stream.queue.pop_front();
  return stream.queue.size() < before;
}

void sleepUntilWoken(std::string_view name) {
  std::unique_lock lock(host.mutex);
  if (host.changed.wait_for(lock, kPatience,
                            [] { return std::exchange(host.isWoken, false); }))
    return;
  std::string message = "deadlock: the host waits for " + std::string(name);
  for (const auto &stream : streams)
    if (!stream->queue.empty())
      message += ", a stream for " + stream->queue.front().name;
  fault(message);
}

} // namespace

void enqueue(cudaStream_t stream, std::function<void()> work) {
  enqueueWait(stream, "", [work = std::move(work)] {
    work();
    return true;
  });
}

void enqueueWait(cudaStream_t stream, std::string name,
                 std::function<bool()> advance) {
  std::deque<Work> &queue = lookUp<Stream>(stream)->queue;
  if (isCaptured(stream))
    addNode(stream, std::move(advance));
  else
    queue.push_back({std::move(name), std::move(advance)});
}

void runUntil(const std::function<bool()> &isDone, std::string_view name) {
  while (!isDone()) {
    std::ranges::shuffle(streams, order);
    if (std::ranges::none_of(streams,
                             [](auto &stream) { return runAhead(*stream); }))
      sleepUntilWoken(name);
  }
}

void finishAllStreams() {
  requireNoCapture("the host waits for the GPU");
  for (const auto &stream : std::vector(streams))
    runUntil([&] { return stream->queue.empty(); }, "all streams");
}

void loadKernel() {
  if (!loadsEagerly())
    finishAllStreams();
}

void wakeHost() {
  std::lock_guard lock(host.mutex);
  host.isWoken = true;
  host.changed.notify_one();
}

} // namespace kerf::emulator

using namespace kerf::emulator;

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0, *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags,
                                         int /*priority*/) {
  require(flags == cudaStreamNonBlocking, "blocking streams are not emulated");
  loadsEagerly();
  streams.push_back(create<Stream>(stream));
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  requireNoCapture("the host waits for a stream");
  runUntil([waited = lookUp<Stream>(stream)] { return waited->queue.empty(); },
           "a stream");
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  std::erase(streams, destroy<Stream>(stream));
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  finishAllStreams();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  create<Event>(event)->isTimed = !(flags & cudaEventDisableTiming);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  destroy<Event>(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  Event &event = *lookUp<Event>(handle);
  event = {.isTimed = event.isTimed};
  if (isCaptured(stream)) {
    event.point = getCapturePoint(stream);
    return cudaSuccess;
  }
  event.time = std::make_shared<std::optional<Clock::time_point>>();
  enqueue(stream, [time = event.time] { *time = Clock::now(); });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t handle,
                                unsigned flags) {
  require(flags == cudaEventWaitDefault, "external events are not emulated");
  const Event &event = *lookUp<Event>(handle);
  if (event.point) {
    waitForCapturePoint(stream, *event.point);
  } else if (event.time) {
    require(!isCaptured(stream),
            "a capture waits for an event from outside it");
    enqueueWait(stream, "an event",
                [time = event.time] { return time->has_value(); });
  }
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  requireNoCapture("the host waits for an event");
  const Event &event = *lookUp<Event>(handle);
  require(!event.point, "the host waits for a captured event");
  runUntil([&] { return !event.time || *event.time; }, "an event");
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start,
                                 cudaEvent_t end) {
  auto timeOf = [](cudaEvent_t handle) {
    const Event &event = *lookUp<Event>(handle);
    require(event.isTimed, "an event without timing is timed");
    if (!event.time || !*event.time)
      fault("an event is timed before it has happened");
    return **event.time;
  };
  *milliseconds =
      std::chrono::duration<float, std::milli>(timeOf(end) - timeOf(start))
          .count();
  return cudaSuccess;
}
