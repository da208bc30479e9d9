#include "runtime/cpu/LaneThread.h"

#include <omp.h>

namespace kerf::runtime::cpu {

void LaneThread::start(std::function<void()> job) {
  if (!thread.joinable())
    thread = std::jthread([this](const std::stop_token &stop) { serve(stop); });
  {
    std::lock_guard lock(mutex);
    jobs.push_back(std::move(job));
    ++started;
  }
  changed.notify_all();
}

void LaneThread::finishThrough(int64_t number) {
  std::unique_lock lock(mutex);
  if (finished < number) {
    awaited = number;
    changed.notify_all();
    changed.wait(lock, [&] { return failure || finished >= number; });
  }
  if (failure)
    std::rethrow_exception(failure);
}

bool LaneThread::nap(std::chrono::nanoseconds time) {
  std::unique_lock lock(mutex);
  return !changed.wait_for(lock, time, [&] { return awaited > finished; });
}

void LaneThread::serve(const std::stop_token &stop) {
  // The rank's other cores are busy with compute.
  omp_set_num_threads(1);
  std::unique_lock lock(mutex);
  while (!failure && changed.wait(lock, stop, [&] { return !jobs.empty(); })) {
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    lock.unlock();
    std::exception_ptr thrown;
    try {
      job();
    } catch (...) {
      thrown = std::current_exception();
    }
    lock.lock();
    failure = thrown;
    if (++finished == awaited || failure)
      changed.notify_all();
  }
}

} // namespace kerf::runtime::cpu
