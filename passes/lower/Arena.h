// Packs buffers with known lives into as few bytes as it can. The planner
// predicts memory with the quick routine, and the executable's frames are laid
// out by the other.

#ifndef KERF_PASSES_LOWER_ARENA_H
#define KERF_PASSES_LOWER_ARENA_H

#include <cstdint>
#include <span>

namespace kerf {

struct ArenaBuffer {
  int64_t bytes = 0;
  /// The first and the last command that need it.
  int64_t begin = 0, end = 0;
  int64_t offset = 0;
};

/// Rounds up to the alignment of every buffer.
int64_t alignedBytes(int64_t bytes);

/// Sets each buffer's offset, and returns the bytes that they span.
int64_t packArena(std::span<ArenaBuffer> buffers);

/// Takes longer, and never spans more.
int64_t packArenaTightly(std::span<ArenaBuffer> buffers);

} // namespace kerf

#endif // KERF_PASSES_LOWER_ARENA_H
