#include "runtime/cuda/Uploads.h"

#include <algorithm>
#include <cstring>

namespace kerf::runtime::cuda {

constexpr int64_t kBufferBytes = 4 << 20;

Uploads::Uploads(const Device &device)
    : stream(device.compute()),
      filling{device.allocatePinned(kBufferBytes), device.createEvent()},
      draining{device.allocatePinned(kBufferBytes), device.createEvent()} {}

void Uploads::queue(void *target, const void *host, int64_t bytes) {
  constexpr std::string_view kAction = "copy to the GPU";
  for (int64_t done = 0; done < bytes;) {
    if (filledBytes == kBufferBytes) {
      check(cudaEventRecord(filling.emptied, stream), kAction);
      std::swap(filling, draining);
      check(cudaEventSynchronize(filling.emptied), kAction);
      filledBytes = 0;
    }
    int64_t piece = std::min(bytes - done, kBufferBytes - filledBytes);
    std::byte *staged =
        static_cast<std::byte *>(filling.memory.get()) + filledBytes;
    std::memcpy(staged, static_cast<const std::byte *>(host) + done, piece);
    check(cudaMemcpyAsync(static_cast<std::byte *>(target) + done, staged,
                          piece, cudaMemcpyHostToDevice, stream),
          kAction);
    filledBytes += piece;
    done += piece;
  }
}

} // namespace kerf::runtime::cuda
