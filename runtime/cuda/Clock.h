// Times on the GPU, taken with events so that the host need not wait for each.

#ifndef KERF_RUNTIME_CUDA_CLOCK_H
#define KERF_RUNTIME_CUDA_CLOCK_H

#include "runtime/cuda/Device.h"

#include <vector>

namespace kerf::runtime::cuda {

class Clock {
public:
  explicit Clock(cudaStream_t stream) : stream(stream) {}

  // As `Backend::readClock` and `Backend::takeClockReadings`.
  void read();
  std::vector<Instant> takeReadings();

private:
  cudaStream_t stream;
  std::vector<Event> events;
  size_t used = 0;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_CLOCK_H
