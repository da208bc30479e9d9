#include "runtime/cpu/Memory.h"

#include "runtime/cpu/Threads.h"
#include "runtime/format/Error.h"
#include "runtime/format/FileDescriptor.h"

#include <cstring>
#include <sys/mman.h>

namespace kerf::runtime::cpu {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;
/// Less than this is not worth waking another thread for.
constexpr int64_t kBlock = int64_t{1} << 16;

void inBlocks(int64_t count, auto &&work) {
  forEachTask(divideUp(count, kBlock), [&](int64_t block, int64_t) {
    work(block * kBlock, std::min(count, (block + 1) * kBlock));
  });
}

} // namespace

std::shared_ptr<std::byte> allocatePages(int64_t bytes) {
  // The extra page lets the block start on a huge page's boundary.
  size_t mapped = roundUp(bytes, kHugePageBytes) + kHugePageBytes;
  void *mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    throw Failure("cannot allocate " + std::to_string(bytes >> 20) +
                  " MiB: " + format::systemError() +
                  "; plan the model with a lower --memory");
  madvise(mapping, mapped, MADV_HUGEPAGE);
  void *start = mapping;
  size_t space = mapped;
  std::align(kHugePageBytes, bytes, start, space);
  return {static_cast<std::byte *>(start),
          [=](std::byte *) { munmap(mapping, mapped); }};
}

void zeroBytes(void *target, int64_t bytes) {
  inBlocks(bytes, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<std::byte *>(target) + begin, 0, end - begin);
  });
}

void copyBytes(void *target, const void *source, int64_t bytes) {
  if (target == source)
    return;
  inBlocks(bytes, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<std::byte *>(target) + begin,
                static_cast<const std::byte *>(source) + begin, end - begin);
  });
}

} // namespace kerf::runtime::cpu
