// Collectives and messages between CPU ranks, through MPI.
//
// A CPU has no idle engine to move data, and MPI's blocking collectives are its
// fastest, so a collective finishes before `collective` returns. Messages stay
// in flight: a stage must not wait for its neighbour to be ready to receive.

#ifndef KERF_RUNTIME_CPU_COMMUNICATOR_H
#define KERF_RUNTIME_CPU_COMMUNICATOR_H

#include "runtime/Backend.h"

#include <deque>
#include <mpi.h>

namespace kerf::runtime::cpu {

/// The methods are `Backend`'s. A world of one rank never starts MPI.
class Communicator {
public:
  explicit Communicator(const World &world);
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator();

  void addGroup(int64_t color, int64_t key);
  void reserveTokens(int64_t count) { tokens.resize(count); }

  void collective(const format::Collective &op, const void *source,
                  void *target);
  void startExchange(std::span<const Transfer> transfers, int64_t token);
  void wait(int64_t token) { finishThrough(tokens[token]); }
  /// MPI moves messages only while it is being called.
  void progress();

  int64_t minimum(int64_t value) const;
  void broadcast(std::span<std::byte> bytes, int64_t root) const;

private:
  struct Group {
    MPI_Comm handle = MPI_COMM_NULL;
    int size = 1;
  };
  struct InFlight {
    Transfer transfer;
    MPI_Request request;
    int64_t exchange;
  };

  void reduce(const format::Collective &op, const std::byte *source,
              std::byte *target) const;
  void distribute(const format::Collective &op, const std::byte *source,
                  std::byte *target) const;
  void finishThrough(int64_t exchange);
  /// Commands complete in order, so one may use the buffer of an earlier
  /// message without a `Wait` between them.
  void finishBeforeUse(const void *buffer, int64_t bytes, bool onlyReads);

  bool alone;
  std::vector<Group> groups;
  /// Exchanges are numbered from 1. A token stands for the last one that had
  /// started when it was taken.
  int64_t exchanges = 0;
  std::vector<int64_t> tokens;
  std::deque<InFlight> inFlight;
  MPI_Op sumBFloat16 = MPI_OP_NULL, maxBFloat16 = MPI_OP_NULL;
};

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_COMMUNICATOR_H
