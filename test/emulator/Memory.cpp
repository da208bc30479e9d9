#include "test/emulator/Memory.h"

#include "runtime/format/BFloat16.h"
#include "test/emulator/Fault.h"

#include <bit>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

namespace kerf::emulator {
namespace {

/// No processor maps an address with this bit, or ignores the bit.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 55;
constexpr size_t kAlignmentBytes = 256, kMostPoisonedBytes = 1 << 20;

struct Allocation {
  Bytes bytes, pages;
  bool isPinned = false;
};
std::map<uintptr_t, Allocation> allocations;

size_t roundUp(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

} // namespace

void *allocate(size_t bytes) {
  size_t page = getpagesize();
  size_t padded = (roundUp(bytes, kAlignmentBytes) | kAlignmentBytes);
  size_t usable = roundUp(padded, page);
  void *mapped = mmap(nullptr, usable + page, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapped != MAP_FAILED &&
              mprotect(mapped, usable, PROT_READ | PROT_WRITE) == 0,
          "the host is out of memory");
  Bytes pages(static_cast<std::byte *>(mapped), usable + page);
  Bytes memory = pages.subspan(usable - padded, bytes);
  poison(memory);
  uintptr_t address = std::bit_cast<uintptr_t>(memory.data()) | kDeviceBit;
  allocations[address] = {memory, pages};
  return std::bit_cast<void *>(address);
}

void release(const void *address) {
  auto entry = allocations.extract(std::bit_cast<uintptr_t>(address));
  require(!entry.empty(), "what is freed is not an allocation");
  munmap(entry.mapped().pages.data(), entry.mapped().pages.size());
}

size_t countAllocatedBytes() {
  size_t bytes = 0;
  for (const auto &[address, allocation] : allocations)
    bytes += allocation.isPinned ? 0 : allocation.bytes.size();
  return bytes;
}

void *allocatePinned(size_t bytes) {
  Allocation &allocation =
      allocations[std::bit_cast<uintptr_t>(allocate(bytes))];
  allocation.isPinned = true;
  return allocation.bytes.data();
}

void releasePinned(const void *address) { release(findPinned(address)); }

void *findPinned(const void *address) {
  uintptr_t number = std::bit_cast<uintptr_t>(address) | kDeviceBit;
  auto after = allocations.upper_bound(number);
  if (after == allocations.begin())
    return nullptr;
  auto [start, allocation] = *std::prev(after);
  return allocation.isPinned && number - start < allocation.bytes.size()
             ? std::bit_cast<void *>(number)
             : nullptr;
}

bool isOnDevice(const void *address) {
  return (std::bit_cast<uintptr_t>(address) & kDeviceBit) != 0;
}

Bytes resolve(const void *address, size_t bytes, size_t alignmentBytes,
              std::string_view what) {
  auto check = [&](bool condition, const std::string &problem) {
    if (!condition)
      fault(std::string(what) + " " + problem);
  };
  auto number = std::bit_cast<uintptr_t>(address);
  auto after = allocations.upper_bound(number);
  check(isOnDevice(address), "is not device memory");
  check(after != allocations.begin(), "is in no allocation");
  auto [start, allocation] = *std::prev(after);
  check(number - start + bytes <= allocation.bytes.size(),
        "runs past its allocation");
  check(number % alignmentBytes == 0,
        "is not aligned to " + std::to_string(alignmentBytes) + " bytes");
  return allocation.bytes.subspan(number - start, bytes);
}

void poison(Bytes bytes) {
  if (!bytes.empty())
    std::memset(bytes.data(), 0xff, std::min(bytes.size(), kMostPoisonedBytes));
}

bool overlap(Bytes a, Bytes b) {
  return !a.empty() && !b.empty() && a.data() < b.data() + b.size() &&
         b.data() < a.data() + a.size();
}

float loadFloat(Bytes array, size_t index, bool isBf16) {
  return isBf16 ? format::fromBFloat16(
                      reinterpret_cast<uint16_t *>(array.data())[index])
                : reinterpret_cast<float *>(array.data())[index];
}

void storeFloat(Bytes array, size_t index, bool isBf16, float value) {
  if (isBf16)
    reinterpret_cast<uint16_t *>(array.data())[index] =
        format::toBFloat16(value);
  else
    reinterpret_cast<float *>(array.data())[index] = value;
}

} // namespace kerf::emulator
