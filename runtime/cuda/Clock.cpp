#include "runtime/cuda/Clock.h"

namespace kerf::runtime::cuda {

constexpr std::string_view kAction = "time the GPU's work";

void Clock::read() {
  if (used == events.size())
    check(
        cudaEventCreateWithFlags(events.emplace_back().out(), cudaEventDefault),
        kAction);
  check(cudaEventRecord(events[used++], stream), kAction);
}

std::vector<Instant> Clock::takeReadings() {
  std::vector<Instant> readings(used);
  // One more reading ties the GPU's clock to the host's.
  read();
  check(cudaStreamSynchronize(stream), kAction);
  Instant time = Instant::clock::now();
  for (size_t i = readings.size(); i-- > 0;) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events[i], events[i + 1]),
          kAction);
    readings[i] = time -= std::chrono::round<Instant::duration>(
        std::chrono::duration<double, std::milli>(milliseconds));
  }
  used = 0;
  return readings;
}

} // namespace kerf::runtime::cuda
