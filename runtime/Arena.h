// A rank's one block of device memory, as the host reads and writes it.

#ifndef KERF_RUNTIME_ARENA_H
#define KERF_RUNTIME_ARENA_H

#include "runtime/Backend.h"

namespace kerf::runtime {

class Arena {
public:
  Arena(Backend &backend, int64_t bytes)
      : backend(backend), start(backend.allocate(bytes)) {}

  std::byte *base() const { return start; }

  // These convert to the buffer's type.
  void store(const format::Buffer &buffer, int64_t slot,
             std::span<const float> values) const;
  void store(const format::Buffer &buffer, int64_t slot,
             std::span<const int64_t> values) const;

  /// `count` elements, in the type `hostType(buffer.type)`.
  std::vector<std::byte> fetch(const format::Buffer &buffer, int64_t slot,
                               int64_t count) const;

  /// bf16 comes back as f32.
  static format::DType hostType(format::DType type) {
    return type == format::DType::BF16 ? format::DType::F32 : type;
  }

private:
  std::byte *address(const format::Buffer &buffer, int64_t slot) const {
    return start + buffer.offset + slot * buffer.slotBytes;
  }
  template <typename Value>
  void convertAndStore(const format::Buffer &buffer, int64_t slot,
                       std::span<const Value> values) const;

  Backend &backend;
  std::byte *start;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_ARENA_H
