// The processes of a run on this host: one for each rank, or one mpirun for
// all.

#ifndef KERF_RUNTIME_LOCALRANKS_H
#define KERF_RUNTIME_LOCALRANKS_H

#include "runtime/Lifeline.h"
#include "runtime/Process.h"
#include "runtime/format/Manifest.h"

#include <deque>

namespace kerf::runtime {

class LocalRanks {
public:
  LocalRanks(format::Target target, int64_t count,
             const std::vector<std::string> &command, int standardOutput,
             double timeoutSeconds);
  /// Leaves no process and no partial file behind.
  ~LocalRanks();

  bool haveSucceeded() const { return listener.successCount() == count; }
  /// Looks for the first fault, waiting a moment if nothing has happened.
  std::optional<lifeline::Fault> poll();
  /// Puts a fault of `poll` in words for the user.
  std::string explain(const lifeline::Fault &fault);

  void forwardSignal(int number) { listener.forwardSignal(number); }
  double seconds() const { return listener.seconds(); }

private:
  std::optional<lifeline::Fault> findUnheardDeath();
  std::optional<lifeline::Fault> findSilence();
  std::string describeEnd(int status) const;
  Process &processOf(int64_t rank) {
    return processes[throughMpirun ? 0 : rank];
  }

  int64_t count;
  bool throughMpirun;
  double timeoutSeconds;
  /// When no process was last seen to be stopped.
  double allRunningAt = 0;
  lifeline::Listener listener;
  /// mpirun's standard error, where it would repeat every fault at length. It
  /// is shown only when no rank can say what happened.
  format::FileDescriptor mpirunLog;
  std::deque<Process> processes;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_LOCALRANKS_H
