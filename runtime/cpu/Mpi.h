// Each collective as blocking calls of MPI, which are its fastest.

#ifndef KERF_RUNTIME_CPU_MPI_H
#define KERF_RUNTIME_CPU_MPI_H

#include "runtime/cpu/Heartbeat.h"

#include <algorithm>
#include <cstddef>
#include <mpi.h>

namespace kerf::runtime::cpu {

/// MPI's counts are `int`s.
inline constexpr int64_t kMessageBytes = int64_t{1} << 30;

void inPieces(int64_t bytes, int64_t pieceBytes, auto &&visit) {
  for (int64_t at = 0; at < bytes; at += pieceBytes)
    visit(at, static_cast<int>(std::min(pieceBytes, bytes - at)));
}

/// Throws `Failure` unless `status` is `MPI_SUCCESS`.
void checkMpi(int status);

struct MpiGroup {
  MPI_Comm handle = MPI_COMM_NULL;
  int size = 1, index = 0;
};

/// It starts and ends MPI, unless that is running already. A world of one rank
/// never uses it.
class Mpi {
public:
  explicit Mpi(const BackendOptions &options);
  Mpi(const Mpi &) = delete;
  Mpi &operator=(const Mpi &) = delete;
  ~Mpi();

  bool isAlone() const { return alone; }
  /// All ranks, apart from the messages of a program that calls the runtime.
  MPI_Comm everyone() const { return handles.front(); }
  /// All ranks call it together, as `Backend::addGroup` describes.
  MpiGroup split(int64_t color, int64_t key);

  /// As `Backend::requireMemory` describes.
  void requireMemory(int64_t bytes) const;

  /// Several threads may call it at once, each for a group of its own.
  void run(const format::Collective &op, const MpiGroup &group,
           const std::byte *source, std::byte *target) const;

private:
  void reduce(const format::Collective &op, const MpiGroup &group,
              const std::byte *source, std::byte *target) const;

  BackendOptions options;
  bool alone;
  int isGuest = 0;
  std::vector<MPI_Comm> handles;
  std::optional<Heartbeat> heartbeat;
  MPI_Op sumBFloat16 = MPI_OP_NULL, maxBFloat16 = MPI_OP_NULL;
};

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_MPI_H
