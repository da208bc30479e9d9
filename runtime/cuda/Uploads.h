// Copies from the host that neither wait for the GPU nor hold it up.

#ifndef KERF_RUNTIME_CUDA_UPLOADS_H
#define KERF_RUNTIME_CUDA_UPLOADS_H

#include "runtime/cuda/Device.h"

namespace kerf::runtime::cuda {

/// A copy from memory that is not pinned may wait for its stream. So bytes pass
/// through two pinned buffers, and the host waits only to use one again.
class Uploads {
public:
  explicit Uploads(const Device &device);

  /// As `Backend::upload`.
  void queue(void *target, const void *host, int64_t bytes);

private:
  struct Buffer {
    PinnedMemory memory;
    Event emptied;
  };

  cudaStream_t stream;
  Buffer filling, draining;
  int64_t filledBytes = 0;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_UPLOADS_H
