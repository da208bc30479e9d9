// Large blocks of host memory, and work on them that all threads share.

#ifndef KERF_RUNTIME_CPU_MEMORY_H
#define KERF_RUNTIME_CPU_MEMORY_H

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace kerf::runtime::cpu {

/// Zeroed memory, on huge pages where the system grants them.
std::shared_ptr<std::byte> allocatePages(int64_t bytes);

/// The temporary memory of whichever command is running.
class Scratch {
public:
  /// While loading only: this moves the memory.
  void reserve(int64_t bytes) {
    if (bytes <= capacity)
      return;
    pages = allocatePages(bytes);
    capacity = bytes;
  }
  std::byte *data() const { return pages.get(); }

private:
  std::shared_ptr<std::byte> pages;
  int64_t capacity = 0;
};

inline int64_t divideUp(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
inline int64_t roundUp(int64_t value, int64_t multiple) {
  return divideUp(value, multiple) * multiple;
}

void zeroBytes(void *target, int64_t bytes);
void copyBytes(void *target, const void *source, int64_t bytes);

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_MEMORY_H
