#include "runtime/cpu/Communicator.h"

#include "runtime/format/Error.h"
#include "runtime/format/Traffic.h"

using namespace std::chrono_literals;

namespace kerf::runtime::cpu {
namespace {

/// MPI spins while it waits, and a peer may be a whole layer behind. So the
/// background naps until all ranks are there, for a small part of the time that
/// it has waited so far, and spins only if its own rank has nothing else to do.
void meet(const MpiGroup &group, LaneThread &lane) {
  if (group.size == 1)
    return;
  auto start = std::chrono::steady_clock::now();
  MPI_Request barrier = MPI_REQUEST_NULL;
  checkMpi(MPI_Ibarrier(group.handle, &barrier));
  for (int met = 0;;) {
    checkMpi(MPI_Test(&barrier, &met, MPI_STATUS_IGNORE));
    auto waited = std::chrono::steady_clock::now() - start;
    if (met ||
        !lane.nap(std::clamp<std::chrono::nanoseconds>(waited / 4, 50us, 2ms)))
      break;
  }
  checkMpi(MPI_Wait(&barrier, MPI_STATUS_IGNORE));
}

} // namespace

bool Communicator::Access::conflictsWith(const Access &other) const {
  return (writes || other.writes) && begin < other.begin + other.bytes &&
         other.begin < begin + bytes;
}

void Communicator::addGroup(int64_t color, int64_t key, Lane lane) {
  groups.push_back({mpi.split(color, key), lane});
}

void Communicator::startCollective(const format::Collective &op,
                                   const void *source, void *target,
                                   Overlap overlap) {
  const Group &group = groups[op.group];
  LaneThread &lane = threadOf(group.lane);
  const auto *from = static_cast<const std::byte *>(source);
  auto *to = static_cast<std::byte *>(target);
  bool inForeground = group.lane == Lane::Foreground;
  if (overlap == Overlap::None) {
    lane.finishThrough(lane.startedCount());
    mpi.run(op, group.ranks, from, to);
  } else {
    lane.start([=, this, ranks = group.ranks, &lane] {
      // The foreground's result is needed soon, and meeting would delay it.
      if (!inForeground)
        meet(ranks, lane);
      mpi.run(op, ranks, from, to);
    });
  }
  tokens[op.token] = {group.lane, lane.startedCount()};
}

void Communicator::startExchange(std::span<const Transfer> transfers,
                                 int64_t token) {
  if (mpi.isAlone() && !transfers.empty())
    throw Failure("a rank that is alone has nobody to exchange messages with");
  auto accessOf = [](const Transfer &transfer) {
    return Access{static_cast<const std::byte *>(transfer.buffer),
                  transfer.bytes, !transfer.send};
  };
  for (const Transfer &transfer : transfers)
    finishMessagesBefore(accessOf(transfer));
  tokens[token] = {Lane::Messages, ++exchanges};

  for (const Transfer &transfer : transfers)
    inPieces(transfer.bytes, kMessageBytes, [&](int64_t at, int bytes) {
      messages.push_back({accessOf(transfer), MPI_REQUEST_NULL, exchanges});
      MPI_Request *request = &messages.back().request;
      std::byte *buffer = static_cast<std::byte *>(transfer.buffer) + at;
      auto peer = static_cast<int>(transfer.peer);
      checkMpi(transfer.send ? MPI_Isend(buffer, bytes, MPI_BYTE, peer, 0,
                                         mpi.everyone(), request)
                             : MPI_Irecv(buffer, bytes, MPI_BYTE, peer, 0,
                                         mpi.everyone(), request));
    });
}

void Communicator::wait(int64_t token) {
  if (auto [lane, number] = tokens[token]; lane == Lane::Messages)
    finishMessages(number);
  else
    threadOf(lane).finishThrough(number);
}

void Communicator::progress() {
  while (!messages.empty()) {
    int finished = 0;
    checkMpi(MPI_Test(&messages.front().request, &finished, MPI_STATUS_IGNORE));
    if (!finished)
      return;
    messages.pop_front();
  }
}

void Communicator::finishMessages(int64_t exchange) {
  for (; !messages.empty() && messages.front().exchange <= exchange;
       messages.pop_front())
    checkMpi(MPI_Wait(&messages.front().request, MPI_STATUS_IGNORE));
}

void Communicator::finishMessagesBefore(const Access &access) {
  int64_t last = 0;
  for (const Message &message : messages)
    if (message.access.conflictsWith(access))
      last = message.exchange;
  finishMessages(last);
}

int64_t Communicator::minimum(int64_t value) const {
  if (!mpi.isAlone())
    checkMpi(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MIN,
                           mpi.everyone()));
  return value;
}

void Communicator::sum(std::span<double> values) const {
  if (!mpi.isAlone())
    checkMpi(MPI_Allreduce(MPI_IN_PLACE, values.data(),
                           static_cast<int>(values.size()), MPI_DOUBLE, MPI_SUM,
                           mpi.everyone()));
}

void Communicator::broadcast(std::span<std::byte> bytes, int64_t root) const {
  if (mpi.isAlone())
    return;
  inPieces(std::ssize(bytes), kMessageBytes, [&](int64_t at, int count) {
    checkMpi(MPI_Bcast(&bytes[at], count, MPI_BYTE, static_cast<int>(root),
                       mpi.everyone()));
  });
}

} // namespace kerf::runtime::cpu
