// The line that a run prints for each step, and the comparison with its plan at
// the end.

#ifndef KERF_RUNTIME_PROGRESS_H
#define KERF_RUNTIME_PROGRESS_H

#include "runtime/LoadedRank.h"

#include <deque>

namespace kerf::runtime {

/// What has happened up to the end of a step.
struct Report {
  int64_t step = 0;
  /// Absent if the run has taken no step.
  std::optional<StepResult> result;
  double learningRate = 0, seconds = 0;
  std::optional<double> evaluationLoss;
  bool isSaved = false;
};

class Progress {
public:
  Progress(const format::Executable &executable, int64_t lastStep, bool json);

  void print(const Report &report);

  /// On standard error, after at least one step. `usedBytes` is the most of any
  /// rank.
  void compareWithPlan(int64_t usedBytes) const;

private:
  void keepTime(const Report &report);
  double secondsLeftAfter(const Report &report);

  int64_t lastStep, tokens = 0;
  bool json;
  /// What a step would take at the peak rate of the plan's devices, or 0.
  double peakSeconds = 0;
  /// The plan's predictions, or 0.
  double plannedSeconds = 0, plannedBytes = 0;
  int64_t arenaBytes = 0;
  /// Of the latest steps; of the run's first only until there is another.
  std::deque<double> stepSeconds;
  /// When the run's first step ended. It pays for touching memory, so the
  /// estimate leaves it out.
  std::optional<std::pair<int64_t, Instant>> first;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_PROGRESS_H
