// Finds a lost rank where no `kerf run` watches over the job.
//
// MPI waits for ever for a peer that is stopped or cut off, and the length of a
// wait does not tell that from a peer with a long step or a slow disk. So a
// thread of each rank sends beats to the next rank, round a ring, and listens
// for those of the one before. Both classes do nothing without
// `BackendOptions::abandon`.

#ifndef KERF_RUNTIME_CPU_HEARTBEAT_H
#define KERF_RUNTIME_CPU_HEARTBEAT_H

#include "runtime/Backend.h"

#include <thread>

namespace kerf::runtime::cpu {

/// For MPI's start and end, when no beat can be sent: abandons the run unless
/// it is destroyed within the timeout.
class Deadline {
public:
  Deadline(const BackendOptions &options, const std::string &call);

private:
  std::jthread thread;
};

/// All ranks make it together, and destroy it together, while MPI is running.
class Heartbeat {
public:
  explicit Heartbeat(const BackendOptions &options);
  ~Heartbeat();

private:
  std::jthread thread;
};

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_HEARTBEAT_H
