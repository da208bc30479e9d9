// A thread that runs collectives in order, while the rank's own computes.

#ifndef KERF_RUNTIME_CPU_LANETHREAD_H
#define KERF_RUNTIME_CPU_LANETHREAD_H

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace kerf::runtime::cpu {

/// The thread starts with the first job, and sleeps when there is none.
class LaneThread {
public:
  /// Jobs are numbered from 1.
  void start(std::function<void()> job);
  int64_t startedCount() const { return started; }

  /// Returns when the jobs up to `number` have finished. Throws what any job
  /// has thrown.
  void finishThrough(int64_t number);

  /// For a job that waits for other ranks: leaves the core to others for a
  /// while. Returns false, at once, if somebody is waiting for the job.
  bool nap(std::chrono::nanoseconds time);

private:
  void serve(const std::stop_token &stop);

  std::mutex mutex;
  std::condition_variable_any changed;
  std::deque<std::function<void()>> jobs;
  int64_t started = 0, finished = 0, awaited = 0;
  std::exception_ptr failure;
  std::jthread thread;
};

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_LANETHREAD_H
