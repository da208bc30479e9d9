#include "passes/lower/Arena.h"
#include "runtime/format/Manifest.h"

#include <algorithm>
#include <vector>

namespace kerf {

int64_t alignedBytes(int64_t bytes) {
  constexpr int64_t kAlignment = format::kBufferAlignment;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

int64_t packArena(std::span<ArenaBuffer> buffers) {
  // The largest go first, each into the lowest gap that is free for its whole
  // life.
  std::vector<ArenaBuffer *> bySize, byOffset;
  for (ArenaBuffer &buffer : buffers)
    bySize.push_back(&buffer);
  std::ranges::stable_sort(bySize, std::greater(), &ArenaBuffer::bytes);

  int64_t total = 0;
  for (ArenaBuffer *buffer : bySize) {
    int64_t bytes = alignedBytes(buffer->bytes);
    buffer->offset = 0;
    for (const ArenaBuffer *placed : byOffset) {
      if (placed->end < buffer->begin || buffer->end < placed->begin)
        continue;
      if (buffer->offset + bytes <= placed->offset)
        break;
      buffer->offset = std::max(buffer->offset,
                                placed->offset + alignedBytes(placed->bytes));
    }
    byOffset.insert(std::ranges::upper_bound(byOffset, buffer->offset, {},
                                             &ArenaBuffer::offset),
                    buffer);
    total = std::max(total, buffer->offset + bytes);
  }
  return total;
}

} // namespace kerf
