// An emulated NCCL communicator. Only those that do not block are emulated.

#ifndef KERF_TEST_EMULATOR_COMMUNICATOR_H
#define KERF_TEST_EMULATOR_COMMUNICATOR_H

#include "test/emulator/Mail.h"

#include <atomic>
#include <functional>
#include <memory>
#include <nccl.h>
#include <set>

namespace kerf::emulator {

/// A message that is awaited from a rank of the communicator.
struct Letter {
  int from;
  std::string topic;
  std::optional<std::string> message;
};

struct Communicator {
  int size() const { return static_cast<int>(members.size()); }
  void send(int to, const std::string &topic, std::string_view message) const;
  /// Whether all have now arrived.
  bool collect(std::vector<Letter> &letters);
  /// Blocks the host until they have, or says that a rank was lost.
  bool await(std::vector<Letter> &letters, std::string_view name);

  std::shared_ptr<Mail> mail;
  /// The same on all its ranks, and no other communicator's.
  std::string name;
  /// Their ranks in `mail`.
  std::vector<int> members;
  int rank = 0, splits = 0;

  /// The work of a call that returned `ncclInProgress`. It is done only when
  /// `ncclCommGetAsyncError` asks.
  std::function<void()> pending;
  cudaStream_t stream = nullptr;
  /// The ranks and topics that have been used.
  std::set<std::pair<int, std::string>> connections;
  /// Each graph that holds one of its operations has a copy.
  std::shared_ptr<void> graphs = std::make_shared<int>();
  bool isFinalized = false;
  std::atomic<bool> hasLostRank = false, isAborted = false;
};

/// The communicator, which must be ready for another call.
std::shared_ptr<Communicator> lookUpReady(ncclComm_t handle);

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_COMMUNICATOR_H
