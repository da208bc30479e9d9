// Stream capture: the work that is queued on some streams meanwhile does not
// run, but becomes a graph. A launch runs its branches in any order that the
// captured events allow.

#ifndef KERF_TEST_EMULATOR_CAPTURE_H
#define KERF_TEST_EMULATOR_CAPTURE_H

#include <cuda_runtime_api.h>
#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

namespace kerf::emulator {

struct Graph {
  struct Node {
    std::function<bool()> advance;
    /// For each stream, how many of its nodes come before this one.
    std::map<cudaStream_t, size_t> after;
  };
  std::map<cudaStream_t, std::vector<Node>> branches;
  /// What must live as long as the graph, or any that is made from it.
  std::vector<std::shared_ptr<void>> retained;
};

/// What a captured event stands for.
struct CapturePoint {
  int capture = 0;
  std::map<cudaStream_t, size_t> after;
};

bool isCaptured(cudaStream_t stream);
/// For calls that wait for the GPU or allocate, as `what` does.
void requireNoCapture(std::string_view what);

// These are for a stream that is being captured.
void addNode(cudaStream_t stream, std::function<bool()> advance);

CapturePoint getCapturePoint(cudaStream_t stream);

/// Adds to what the graph that is being captured retains.
void retain(std::shared_ptr<void> object);

/// Draws `stream` into the capture, if it is not yet part of it.
void waitForCapturePoint(cudaStream_t stream, const CapturePoint &point);

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_CAPTURE_H
