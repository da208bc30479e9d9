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

  // These convert to the buffer's type, and write from its element `first` on.
  void store(const format::Buffer &buffer, int64_t slot,
             std::span<const float> values, int64_t first = 0) const;
  void store(const format::Buffer &buffer, int64_t slot,
             std::span<const int64_t> values, int64_t first = 0) const;

  /// `count` elements from `first` on, in the type `hostType(buffer.type)`.
  std::vector<std::byte> fetch(const format::Buffer &buffer, int64_t slot,
                               int64_t first, int64_t count) const;

  /// bf16 comes back as f32.
  static format::DType hostType(format::DType type) {
    return type == format::DType::BF16 ? format::DType::F32 : type;
  }

private:
  std::byte *address(const format::Buffer &buffer, int64_t slot,
                     int64_t element) const {
    return start + buffer.offset + slot * buffer.slotBytes +
           element * format::elementBytes(buffer.type);
  }
  template <typename Value>
  void convertAndStore(const format::Buffer &buffer, int64_t slot,
                       std::span<const Value> values, int64_t first) const;

  Backend &backend;
  std::byte *start;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_ARENA_H
