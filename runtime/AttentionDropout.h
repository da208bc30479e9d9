// Which of attention's probabilities are dropped. Every backend draws the same
// ones; cuda/TiledAttention.cu, which can include nothing, repeats `keeps`.

#ifndef KERF_RUNTIME_ATTENTIONDROPOUT_H
#define KERF_RUNTIME_ATTENTIONDROPOUT_H

#include <cstdint>

namespace kerf::runtime {

struct AttentionDropout {
  explicit AttentionDropout(float rate)
      : threshold(static_cast<uint32_t>(rate * 0x1p24F)),
        scale(rate < 1 ? 1 / (1 - rate) : 0) {}

  /// MurmurHash3's finalizer: each bit of `x` flips half of the result's.
  [[gnu::always_inline]] static uint32_t mix(uint32_t x) {
    x = (x ^ x >> 16) * 0x85ebca6b;
    x = (x ^ x >> 13) * 0xc2b2ae35;
    return x ^ x >> 16;
  }

  /// `seed` is the query's, and `key` a position in the sequence.
  [[gnu::always_inline]] bool keeps(uint32_t seed, uint32_t key) const {
    return mix(seed + mix(key)) >> 8 >= threshold;
  }

  uint32_t threshold;
  /// Of the probabilities that are kept.
  float scale;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_ATTENTIONDROPOUT_H
