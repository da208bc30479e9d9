#include "runtime/measure/Stopwatch.h"

#include <algorithm>
#include <chrono>
#include <ctime>

namespace kerf::runtime {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

/// A sample is long enough to hide the wait for a GPU, and short enough to fit
/// between two of the system's interruptions.
constexpr nanoseconds kShortestSample = 400us;
constexpr int64_t kMostRepeats = 256;

nanoseconds sample(Backend &backend, const Probe &probe, int64_t repeats) {
  auto now = [&] {
    timespec time{};
    clock_gettime(probe.kind == Probe::Kind::OnThisThread
                      ? CLOCK_THREAD_CPUTIME_ID
                      : CLOCK_MONOTONIC,
                  &time);
    return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
  };
  if (probe.kind == Probe::Kind::Collective)
    backend.minimum(0);
  nanoseconds start = now();
  for (int64_t i = 0; i < repeats; ++i)
    probe.run();
  backend.synchronize();
  return std::max(now() - start, 1ns);
}

} // namespace

std::vector<double> timeProbes(Backend &backend, std::span<const Probe> probes,
                               double seconds) {
  std::vector<int64_t> repeats;
  for (const Probe &probe : probes) {
    // The first call also loads code and connects the ranks.
    nanoseconds first = sample(backend, probe, 1);
    nanoseconds once = std::min(first, sample(backend, probe, 1));
    repeats.push_back(std::clamp<int64_t>(
        -backend.minimum(-(kShortestSample / once)), 1, kMostRepeats));
  }

  std::vector<std::vector<nanoseconds>> samples(probes.size());
  auto end = Clock::now() + std::chrono::duration<double>(seconds);
  do {
    for (size_t i = 0; i < probes.size(); ++i)
      samples[i].push_back(sample(backend, probes[i], repeats[i]));
  } while (backend.minimum(Clock::now() < end ? 1 : 0) != 0);

  std::vector<double> times;
  for (size_t i = 0; i < probes.size(); ++i) {
    std::ranges::sort(samples[i]);
    size_t place =
        samples[i].size() / (probes[i].kind == Probe::Kind::Collective ? 4 : 2);
    int64_t slowest = -backend.minimum(-samples[i][place].count());
    times.push_back(static_cast<double>(slowest) /
                    static_cast<double>(repeats[i]) / 1e9);
  }
  return times;
}

} // namespace kerf::runtime
