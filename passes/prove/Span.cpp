#include "passes/prove/Span.h"

#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace kerf::prove {

Span Span::view(int64_t start, int64_t length, const Axes *chunk) const {
  Span part = *this;
  part.offset += start;
  part.bytes = length;
  if (chunk)
    part.chunks.push_back({chunk, length});
  return part;
}

int64_t Span::limit() const {
  int64_t end = offset + bytes + (slots.count - 1) * slots.bytes;
  for (const Chunk &chunk : chunks)
    end += (sizeOf(*chunk.axes) - 1) * chunk.bytes;
  return end;
}

bool SpanComparer::overlap(const Span &a, const Span &b) {
  if (a.bytes == 0 || b.bytes == 0 || a.limit() <= b.offset ||
      b.limit() <= a.offset)
    return false;
  // Two slots of one variable are apart for every micro-batch.
  if (auto [count, bytes, shift] = a.slots;
      count == b.slots.count && bytes == b.slots.bytes &&
      (shift - b.slots.shift) % count != 0 &&
      std::max(a.limit(), b.limit()) - std::min(a.offset, b.offset) <=
          count * bytes)
    return false;
  return onSomeRank(a, b, [&](int64_t distance) {
    return -b.bytes < distance && distance < a.bytes;
  });
}

bool SpanComparer::coincide(const Span &a, const Span &b) {
  return !onSomeRank(a, b, [](int64_t distance) { return distance != 0; });
}

Span SpanComparer::pin(Span span) {
  auto [count, bytes, shift] = span.slots;
  repeatsAfter =
      llvm::checkedMul(repeatsAfter / std::gcd(repeatsAfter, count), count)
          .value_or(std::numeric_limits<int64_t>::max());
  span.offset += llvm::mod(current + shift, count) * bytes;
  span.slots = {};
  return span;
}

static bool variesWith(const Span &span, AxisName axis) {
  return (span.root.axes && usesAxis(*span.root.axes, axis)) ||
         std::ranges::any_of(span.chunks, [&](const Span::Chunk &chunk) {
           return usesAxis(*chunk.axes, axis);
         });
}

bool SpanComparer::onSomeRank(const Span &a, const Span &b,
                              llvm::function_ref<bool(int64_t)> holds) {
  // What moves both alike cancels out.
  int64_t distance =
      a.slots == b.slots ? b.offset - a.offset : pin(b).offset - pin(a).offset;
  if (a.chunks == b.chunks && !(a.root.axes && b.root.axes))
    return holds(distance);

  Mesh varying = mesh;
  llvm::erase_if(varying.axes, [&](const AxisPart &part) {
    return !variesWith(a, part.axis) && !variesWith(b, part.axis);
  });
  auto isOn = [&](const Span &span, int64_t rank) {
    return !span.root.axes ||
           varying.indexOf(rank, *span.root.axes) == span.root.index;
  };
  auto shiftOn = [&](const Span &span, int64_t rank) {
    int64_t bytes = 0;
    for (const Span::Chunk &chunk : span.chunks)
      bytes += varying.indexOf(rank, *chunk.axes) * chunk.bytes;
    return bytes;
  };
  for (int64_t rank = 0, ranks = sizeOf(varying.axes); rank < ranks; ++rank)
    if (isOn(a, rank) && isOn(b, rank) &&
        holds(distance + shiftOn(b, rank) - shiftOn(a, rank)))
      return true;
  return false;
}

} // namespace kerf::prove
