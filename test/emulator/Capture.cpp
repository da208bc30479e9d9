#include "test/emulator/Capture.h"

#include "test/emulator/Fault.h"
#include "test/emulator/Handles.h"
#include "test/emulator/Streams.h"

#include <algorithm>
#include <random>
#include <ranges>

namespace kerf::emulator {
namespace {

using Counts = std::map<cudaStream_t, size_t>;

/// One at a time is emulated.
struct {
  int number = 0;
  cudaStream_t origin = nullptr;
  cudaGraph_t graph = nullptr;
  /// For each stream in it, what its next node comes after.
  std::map<cudaStream_t, Counts> frontiers;
} capture;

struct ExecutableGraph : Graph {};

/// It lives while a handle or a graph refers to it.
struct UserObject {
  std::shared_ptr<void> payload;
};

/// Runs the branches as far as they can go, and says whether all have ended.
bool runBranches(const Graph &graph, Counts &done) {
  static std::minstd_rand random;
  auto keys = std::views::keys(graph.branches);
  std::vector<cudaStream_t> order(keys.begin(), keys.end());
  auto runAhead = [&](cudaStream_t stream) {
    size_t before = done[stream];
    for (const Graph::Node &node :
         graph.branches.at(stream) | std::views::drop(before)) {
      if (std::ranges::any_of(
              node.after,
              [&](auto need) { return done[need.first] < need.second; }) ||
          !node.advance())
        break;
      ++done[stream];
    }
    return done[stream] > before;
  };
  do
    std::ranges::shuffle(order, random);
  while (std::ranges::any_of(order, runAhead));
  return std::ranges::all_of(order, [&](cudaStream_t stream) {
    return done[stream] == graph.branches.at(stream).size();
  });
}

} // namespace

bool isCaptured(cudaStream_t stream) {
  return capture.frontiers.contains(stream);
}

void requireNoCapture(std::string_view what) {
  if (capture.origin)
    fault(std::string(what) + " during a capture");
}

void addNode(cudaStream_t stream, std::function<bool()> advance) {
  Counts &frontier = capture.frontiers[stream];
  lookUp<Graph>(capture.graph)
      ->branches[stream]
      .push_back({std::move(advance), frontier});
  ++frontier[stream];
}

void retain(std::shared_ptr<void> object) {
  lookUp<Graph>(capture.graph)->retained.push_back(std::move(object));
}

CapturePoint getCapturePoint(cudaStream_t stream) {
  return {capture.number, capture.frontiers[stream]};
}

void waitForCapturePoint(cudaStream_t stream, const CapturePoint &point) {
  require(capture.origin && point.capture == capture.number,
          "an event is waited for outside the capture that recorded it");
  Counts &frontier = capture.frontiers[stream];
  for (auto [other, count] : point.after)
    frontier[other] = std::max(frontier[other], count);
}

} // namespace kerf::emulator

using namespace kerf::emulator;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream,
                                   cudaStreamCaptureMode mode) {
  requireNoCapture("a capture begins");
  require(mode == cudaStreamCaptureModeThreadLocal,
          "this mode of capture is not emulated");
  ++capture.number;
  capture.origin = stream;
  capture.frontiers[stream] = {};
  create<Graph>(&capture.graph);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  require(stream && stream == capture.origin,
          "a capture ends on a stream on which it did not begin");
  bool isJoined = std::ranges::all_of(capture.frontiers, [&](auto &each) {
    return capture.frontiers[stream][each.first] == each.second[each.first];
  });
  capture.origin = nullptr;
  capture.frontiers.clear();
  *graph = isJoined ? capture.graph : nullptr;
  if (isJoined)
    return cudaSuccess;
  destroy<Graph>(capture.graph);
  return cudaErrorStreamCaptureUnjoined;
}

// cudnn-frontend asks. CUDA 12 gave the call a suffix.
#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus *status,
                                     unsigned long long * /*id*/,
                                     cudaGraph_t *graph,
                                     const cudaGraphNode_t ** /*dependencies*/,
                                     const cudaGraphEdgeData ** /*edges*/,
                                     size_t * /*count*/) {
#else
cudaError_t cudaStreamGetCaptureInfo_v2(
    cudaStream_t stream, cudaStreamCaptureStatus *status,
    unsigned long long * /*id*/, cudaGraph_t *graph,
    const cudaGraphNode_t ** /*dependencies*/, size_t * /*count*/) {
#endif
  *status = isCaptured(stream) ? cudaStreamCaptureStatusActive
                               : cudaStreamCaptureStatusNone;
  if (graph && isCaptured(stream))
    *graph = capture.graph;
  return cudaSuccess;
}

cudaError_t
cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode * /*mode*/) {
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  require((flags & ~cudaGraphInstantiateFlagUseNodePriority) == 0,
          "this flag of a graph is not emulated");
  *create<ExecutableGraph>(executable) = {*lookUp<Graph>(graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  require(!isCaptured(stream), "a graph is launched into a capture");
  enqueueWait(
      stream, "a graph",
      [graph = lookUp<ExecutableGraph>(executable), done = Counts()]() mutable {
        return runBranches(*graph, done);
      });
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  destroy<Graph>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  // A launch holds on to its graph, but runs only while the host waits.
  finishAllStreams();
  destroy<ExecutableGraph>(executable);
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *payload,
                                 cudaHostFn_t release, unsigned count,
                                 unsigned /*flags*/) {
  require(count == 1, "several references to a user object are not emulated");
  create<UserObject>(object)->payload = {payload, release};
  return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned /*count*/) {
  destroy<UserObject>(object);
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph,
                                      cudaUserObject_t object,
                                      unsigned /*count*/, unsigned flags) {
  require(flags == 0, "moving a reference to a graph is not emulated");
  lookUp<Graph>(graph)->retained.push_back(lookUp<UserObject>(object));
  return cudaSuccess;
}
