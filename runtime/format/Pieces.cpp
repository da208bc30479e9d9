#include "runtime/format/Pieces.h"

#include <algorithm>
#include <utility>

namespace kerf::format {
namespace {

void append(Segments &segments, const Segment &next) {
  if (next.count <= 0)
    return;
  Segment *last = segments.empty() ? nullptr : &segments.back();
  if (last && last->start + last->count == next.start &&
      last->localStart + last->count == next.localStart)
    last->count += next.count;
  else
    segments.push_back(next);
}

/// What is left of `held` when only the local indices in `kept` are kept.
Segments narrow(const Segments &held, const Segments &kept) {
  Segments left;
  for (const Segment &inner : kept)
    for (const Segment &outer : held) {
      int64_t begin = std::max(outer.localStart, inner.start);
      int64_t end =
          std::min(outer.localStart + outer.count, inner.start + inner.count);
      append(left, {outer.start + begin - outer.localStart,
                    inner.localStart + begin - inner.start, end - begin});
    }
  return left;
}

Segments segmentsAt(const Place &place, int64_t size, const Axes &split) {
  Segments held = {{0, 0, size}};
  for (const AxisPart &part : split) {
    size = (size + part.size - 1) / part.size;
    held = narrow(held, chunkOf(part, size, place.index({part})));
  }
  return held;
}

/// Cuts a range of a flattened piece into boxes.
struct BoxCutter {
  /// The range is within one row of the dimensions that `box` has so far.
  void cut(const Box &box, int64_t begin, int64_t end) {
    size_t d = box.dimensions.size();
    if (d == segments.size())
      return boxes.push_back(box);
    // The end of a row, whole rows, and the start of a row.
    for (int64_t rowSize = localStrides[d]; begin < end;) {
      int64_t row = begin / rowSize, skipped = begin % rowSize;
      int64_t taken = std::min(rowSize - skipped, end - begin);
      int64_t rows = taken == rowSize ? (end - begin) / rowSize : 1;
      for (const Segment &segment : narrow(segments[d], {{row, row, rows}})) {
        Box inner = box;
        inner.localOffset += segment.localStart * rowSize;
        inner.dimensions.push_back(
            {segment.start, segment.count, strides[d], rowSize});
        cut(inner, skipped, skipped + taken);
      }
      begin += rows * taken;
    }
  }

  Shape strides, localStrides;
  std::vector<Segments> segments;
  std::vector<Box> boxes;
};

} // namespace

Segments chunkOf(const AxisPart &part, int64_t size, int64_t index) {
  int64_t back = part.folded ? size / 2 : 0, front = size - back;
  Segments chunk;
  append(chunk, {index * front, 0, front});
  append(chunk,
         {part.size * front + (part.size - 1 - index) * back, front, back});
  return chunk;
}

Segments queryPositions(const Attention &op, int64_t index) {
  if (!op.causal || !op.queryAxis)
    return {{0, 0, op.queries}};
  return chunkOf(*op.queryAxis, op.queries, index);
}

Holding holdingAt(const Place &place, const Shard &shard,
                  const Buffer &buffer) {
  int64_t count = elementCount(shard.localShape);
  if (!buffer.window)
    return {0, count, 0};
  const Window &window = *buffer.window;
  int64_t chunk = place.index(window.axes) * window.count;
  int64_t begin = std::max(chunk, window.start);
  int64_t end = std::min(chunk + window.count, window.start + count);
  if (begin >= end)
    return {};
  return {begin - window.start, end - begin,
          window.inPlace ? begin : begin - chunk};
}

bool isFirstReplica(const Place &place, const Shard &shard,
                    const Buffer &buffer) {
  Axes all = buffer.window ? buffer.window->axes : Axes();
  for (const Axes &axes : shard.split)
    all.insert(all.end(), axes.begin(), axes.end());
  return place.isFirstApartFrom(all);
}

std::vector<Box> boxesAt(const Place &place, const Shard &shard,
                         const Holding &holding, const Shape &strides,
                         int64_t offset) {
  if (holding.count == 0)
    return {};
  BoxCutter cutter{strides, rowMajorStrides(shard.localShape), {}, {}};
  for (size_t d = 0; d < shard.shape.size(); ++d)
    cutter.segments.push_back(
        segmentsAt(place, shard.shape[d], shard.split[d]));
  cutter.cut({offset, -holding.first, {}}, holding.first,
             holding.first + holding.count);
  return std::move(cutter.boxes);
}

void forEachRun(Box box, int64_t maxCount,
                const std::function<void(const Run &)> &visit) {
  // Innermost first, with dimensions that continue each other merged.
  std::ranges::sort(box.dimensions, {}, &Box::Dimension::stride);
  std::vector<Box::Dimension> loops;
  Run run{box.offset, 1, box.localOffset, 1, 1};
  for (const Box::Dimension &next : box.dimensions) {
    run.first += next.start * next.stride;
    if (next.count == 1)
      continue;
    Box::Dimension *last = loops.empty() ? nullptr : &loops.back();
    if (last && last->count * last->stride == next.stride &&
        last->count * last->localStride == next.localStride)
      last->count *= next.count;
    else
      loops.push_back(next);
  }
  if (loops.empty())
    return visit(run);

  const Box::Dimension &inner = loops.front();
  Shape counters(loops.size());
  for (size_t d = 0; d < loops.size();) {
    for (int64_t done = 0; done < inner.count; done += maxCount)
      visit({run.first + done * inner.stride, inner.stride,
             run.localFirst + done * inner.localStride, inner.localStride,
             std::min(maxCount, inner.count - done)});
    for (d = 1; d < loops.size(); ++d) {
      bool carries = ++counters[d] == loops[d].count;
      int64_t move = carries ? 1 - std::exchange(counters[d], 0) : 1;
      run.first += move * loops[d].stride;
      run.localFirst += move * loops[d].localStride;
      if (!carries)
        break;
    }
  }
}

} // namespace kerf::format
