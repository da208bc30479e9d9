#include "passes/lower/Arena.h"
#include "runtime/format/Manifest.h"

#include <algorithm>
#include <vector>

namespace kerf {

int64_t alignedBytes(int64_t bytes) {
  constexpr int64_t kAlignment = format::kBufferAlignment;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

using Order = std::vector<ArenaBuffer *>;

static Order largestFirst(std::span<ArenaBuffer> buffers) {
  Order order;
  for (ArenaBuffer &buffer : buffers)
    order.push_back(&buffer);
  std::ranges::stable_sort(order, std::greater(), &ArenaBuffer::bytes);
  return order;
}

/// Each goes into the lowest gap that is free for its whole life.
static int64_t place(const Order &order) {
  Order byOffset;
  int64_t total = 0;
  for (ArenaBuffer *buffer : order) {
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

int64_t packArena(std::span<ArenaBuffer> buffers) {
  return place(largestFirst(buffers));
}

int64_t packArenaTightly(std::span<ArenaBuffer> buffers) {
  // A try takes time that is quadratic in the buffers.
  constexpr int64_t kMostTries = 100, kMostPairs = 20'000'000;
  Order order = largestFirst(buffers), best = order;
  int64_t least = place(order), count = std::ssize(order);
  if (count == 0)
    return least;
  // The buffer that ends highest was placed too late, so it goes first.
  for (int64_t tries = std::min(kMostTries, kMostPairs / (count * count));
       tries > 0; --tries) {
    auto highest = std::ranges::max_element(
        order, {}, [](ArenaBuffer *one) { return one->offset + one->bytes; });
    std::rotate(order.begin(), highest, highest + 1);
    if (int64_t total = place(order); total < least) {
      least = total;
      best = order;
    }
  }
  return place(best);
}

} // namespace kerf
