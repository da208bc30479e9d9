// Collectives and messages between CPU ranks, through MPI.
//
// A collective that is waited for at once runs on the rank's own thread, and
// any other on its lane's. Messages stay in flight without a thread: a stage
// must not wait for its neighbour to be ready to receive.

#ifndef KERF_RUNTIME_CPU_COMMUNICATOR_H
#define KERF_RUNTIME_CPU_COMMUNICATOR_H

#include "runtime/Backend.h"
#include "runtime/cpu/LaneThread.h"
#include "runtime/cpu/Mpi.h"

#include <deque>

namespace kerf::runtime::cpu {

/// The methods are `Backend`'s.
class Communicator {
public:
  explicit Communicator(const BackendOptions &options) : mpi(options) {}

  void requireMemory(int64_t bytes) const { mpi.requireMemory(bytes); }
  void addGroup(int64_t color, int64_t key, Lane lane);
  void reserveTokens(int64_t count) { tokens.resize(count); }

  void startCollective(const format::Collective &op, const void *source,
                       void *target, Overlap overlap);
  void startExchange(std::span<const Transfer> transfers, int64_t token);
  void wait(int64_t token);
  /// MPI moves messages only while it is being called.
  void progress();

  int64_t minimum(int64_t value) const;
  void sum(std::span<double> values) const;
  void broadcast(std::span<std::byte> bytes, int64_t root) const;

private:
  struct Group {
    MpiGroup ranks;
    Lane lane;
  };
  /// The commands of each lane are numbered from 1.
  struct Token {
    Lane lane = Lane::Foreground;
    int64_t number = 0;
  };
  struct Access {
    bool conflictsWith(const Access &other) const;
    const std::byte *begin;
    int64_t bytes;
    bool writes;
  };
  struct Message {
    Access access;
    MPI_Request request;
    int64_t exchange;
  };

  LaneThread &threadOf(Lane lane) { return threads[static_cast<size_t>(lane)]; }

  /// Up to and including those of this exchange.
  void finishMessages(int64_t exchange);
  /// A lane completes in order, so an exchange may use the buffer of an earlier
  /// one without a `Wait` between them.
  void finishMessagesBefore(const Access &access);

  Mpi mpi;
  std::vector<Group> groups;
  std::vector<Token> tokens;
  int64_t exchanges = 0;
  /// Those not known to have finished.
  std::deque<Message> messages;
  /// Last, so that they end before MPI does.
  std::array<LaneThread, kLaneCount> threads;
};

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_COMMUNICATOR_H
