// Where parameters lie in a bucket, and what ZeRO holds beside the buckets. The
// planner predicts memory with the functions that the pass lays it out with.

#ifndef KERF_PASSES_STATE_BUCKETLAYOUT_H
#define KERF_PASSES_STATE_BUCKETLAYOUT_H

#include "dialects/layout/Sharding.h"
#include "runtime/format/Manifest.h"

#include <algorithm>
#include <span>

namespace kerf {

/// So many elements keep a buffer aligned in bf16, and so in f32.
inline constexpr int64_t kBucketAlignment = format::kBucketRow;

/// The rows of a gradient that make one partial sum of its norm. Their flags
/// take a byte each, so they stay aligned too.
inline constexpr int64_t kRowsInSum = format::kBufferAlignment;

/// Where a member starts, after `elements` of earlier ones.
inline int64_t nextMemberStart(int64_t elements) {
  return ceilDiv(elements, kBucketAlignment) * kBucketAlignment;
}

/// What each of `owners` devices has of a bucket whose members end at
/// `elements`. The bucket is padded to that many chunks.
inline int64_t chunkElements(int64_t elements, int64_t owners) {
  return owners == 1 ? elements : nextMemberStart(ceilDiv(elements, owners));
}

/// Blocks take turns at the two ends of one buffer, so that each one's whole
/// buckets can be in transit while its neighbour runs. This is its size, for
/// blocks that need these bytes in this order.
inline int64_t turnBufferBytes(std::span<const int64_t> turns) {
  int64_t most = 0, previous = 0;
  for (int64_t bytes : turns) {
    most = std::max(most, previous + bytes);
    previous = bytes;
  }
  return most;
}

} // namespace kerf

#endif // KERF_PASSES_STATE_BUCKETLAYOUT_H
