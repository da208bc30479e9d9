// Work that a rank's threads share. They are OpenMP's, as oneDNN's are.

#ifndef KERF_RUNTIME_CPU_THREADS_H
#define KERF_RUNTIME_CPU_THREADS_H

#include <cstdint>
#include <omp.h>

namespace kerf::runtime::cpu {

inline int64_t threadCount() { return omp_get_max_threads(); }

/// Calls `work(task, thread)` for each task. A thread takes the next one when
/// it is free, so one that is held up delays little.
void forEachTask(int64_t tasks, auto &&work) {
  // Even a team of one takes a microsecond to start.
  if (tasks == 1 || threadCount() == 1) {
    for (int64_t task = 0; task < tasks; ++task)
      work(task, 0);
    return;
  }
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < tasks; ++task)
    work(task, omp_get_thread_num());
}

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_THREADS_H
