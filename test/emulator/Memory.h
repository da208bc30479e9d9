// Device memory. Its addresses are not the host's, so a host that reads one
// crashes, and whatever takes one knows it from the host's.

#ifndef KERF_TEST_EMULATOR_MEMORY_H
#define KERF_TEST_EMULATOR_MEMORY_H

#include <cstddef>
#include <span>
#include <string_view>

namespace kerf::emulator {

using Bytes = std::span<std::byte>;

/// Aligned to 256 bytes and no more, poisoned, and followed by a page that
/// cannot be touched.
void *allocate(size_t bytes);
void release(const void *address);

/// On the device.
size_t countAllocatedBytes();

/// Host memory that also has a device address.
void *allocatePinned(size_t bytes);
void releasePinned(const void *address);
/// The device address of pinned memory, and null for any other.
void *findPinned(const void *address);

bool isOnDevice(const void *address);
/// Where the host keeps these bytes. They must lie in one allocation.
Bytes resolve(const void *address, size_t bytes, size_t alignmentBytes,
              std::string_view what);

/// Makes the bytes NaN or -1, up to a limit that spares large workspaces.
void poison(Bytes bytes);
bool overlap(Bytes a, Bytes b);

/// The elements of f32 or bf16 arrays.
float loadFloat(Bytes array, size_t index, bool isBf16);
void storeFloat(Bytes array, size_t index, bool isBf16, float value);

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_MEMORY_H
