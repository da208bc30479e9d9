// The events that order the lanes' streams against the compute stream.

#ifndef KERF_RUNTIME_CUDA_LANES_H
#define KERF_RUNTIME_CUDA_LANES_H

#include "runtime/cuda/Device.h"

#include <vector>

namespace kerf::runtime::cuda {

class Lanes {
public:
  explicit Lanes(const Device &device)
      : device(device), reached(device.createEvent()) {}

  void reserveTokens(int64_t count);

  /// The lane's later work starts after the compute that is queued so far.
  void fork(Lane lane);
  void signal(Lane lane, int64_t token);
  void wait(int64_t token);
  /// Later compute starts after all that the lanes hold, and so need not wait
  /// for any token of the past. No event may cross the edge of a capture.
  void join();

private:
  struct Token {
    Event event;
    bool isPending = false;
  };

  void order(cudaStream_t earlier, cudaStream_t later);

  const Device &device;
  Event reached;
  std::vector<Token> tokens;
  std::array<bool, kLaneCount> isForked = {};
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_LANES_H
