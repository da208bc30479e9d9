// Collectives and exchanges, queued on their lanes' streams.

#ifndef KERF_RUNTIME_CUDA_COLLECTIVES_H
#define KERF_RUNTIME_CUDA_COLLECTIVES_H

#include "runtime/Backend.h"
#include "runtime/cuda/Communicators.h"
#include "runtime/cuda/Device.h"

#include <optional>
#include <vector>

namespace kerf::runtime::cuda {

/// A rank that is alone only copies, and never starts NCCL.
class Collectives {
public:
  Collectives(const BackendOptions &options, const Device &device);

  void addGroup(int64_t color, int64_t key, Lane lane);
  Lane laneOf(int64_t group) const { return groups[group].lane; }

  // A `name` is for the message if the operation fails.
  void run(const format::Collective &collective, const void *source,
           void *target, std::string_view name);
  void exchange(std::span<const Transfer> transfers, std::string_view name);

  // As in `Progress`. The last also throws if a peer was lost.
  void track(Lane lane, std::string_view name);
  void divert(Progress::Operations *list);
  void expect(const Progress::Operations &operations);

  /// These have finished on return.
  int64_t minimum(int64_t value);
  void sum(std::span<double> values);
  void broadcast(std::span<std::byte> bytes, int64_t root);

  /// Throws `Failure` if a peer was lost, and operations were cut short.
  void throwIfFailed();

private:
  struct Group {
    ncclComm_t communicator = nullptr;
    int size = 1, index = 0;
    Lane lane = Lane::Foreground;
  };

  template <typename Calls>
  void throughStaging(std::span<std::byte> bytes, std::string_view name,
                      Calls calls);

  const Device &device;
  /// The world's communicator stays on this stream.
  cudaStream_t messages;
  /// NCCL moves only device memory; the host's bytes pass through here.
  Memory staging;
  std::optional<Progress> progress;
  std::optional<Communicators> communicators;
  std::vector<Group> groups;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_COLLECTIVES_H
