// Each formula keeps its arithmetic on scalars where it can, and so stays short
// enough for `isRecomputable`: positions then take no memory.

#include "passes/partition/Padding.h"

using namespace mlir;

namespace kerf {

using namespace graph;

namespace {

/// One part of a dimension's axes, and what the parts before it leave.
struct Level {
  AxisPart part;
  int64_t size;

  int64_t chunk() const { return ceilDiv(size, part.size); }
  bool isPadded() const { return size % part.size != 0; }
};

/// The sizes of a folded chunk and of its halves.
struct Fold {
  Fold(int64_t devices, int64_t size)
      : chunk(ceilDiv(size, devices)), front(ceilDiv(chunk, 2)),
        back(chunk - front), shift((devices - 1) * chunk) {}

  int64_t chunk, front, back;
  /// How far the second half of device 0's chunk lies from its first.
  int64_t shift;
};

} // namespace

/// The innermost first.
static SmallVector<Level> levelsOf(const Axes &axes, int64_t size) {
  SmallVector<Level> levels;
  for (const AxisPart &part : join(axes)) {
    levels.insert(levels.begin(), {part, size});
    size = levels.front().chunk();
  }
  return levels;
}

static Indexed times(Formula &f, const Indexed &x, int64_t factor) {
  return f.mul(x, f.integer(factor));
}

static Indexed isBelow(Formula &f, const Indexed &x, int64_t bound) {
  return f.compare(Predicate::Lt, x, f.integer(bound));
}

/// From positions in this device's chunk to positions in what `level` cuts.
static Indexed widen(Formula &f, const Indexed &positions, const Level &level) {
  Indexed device = deviceIndex(f, {level.part});
  if (level.part.axis != kContextAxis)
    return f.add(positions, times(f, device, level.chunk()));
  Fold fold(level.part.size, level.size);
  Indexed isFront = isBelow(f, positions, fold.front);
  Indexed front = times(f, device, fold.front);
  Indexed stepsBack = times(f, device, -fold.back);
  Indexed back = f.add(stepsBack, f.integer(fold.shift));
  return f.add(positions, f.select(isFront, front, back));
}

Indexed deviceIndex(Formula &f, const Axes &axes) {
  MLIRContext *context = f.getContext();
  return {f.create<dist::IndexOp>(f.tensor({}, IntegerType::get(context, 32)),
                                  dist::AxesAttr::get(context, axes)),
          ""};
}

Indexed chunkPositions(Formula &f, const Axes &axes, int64_t size) {
  Indexed positions = f.iota('a', ceilDiv(size, sizeOf(axes)));
  for (const Level &level : levelsOf(axes, size))
    positions = widen(f, positions, level);
  return positions;
}

Indexed firstPosition(Formula &f, const Axes &axes, int64_t size) {
  Indexed first = f.integer(0);
  for (const Level &level : levelsOf(axes, size))
    first = widen(f, first, level);
  return first;
}

Indexed fillPadding(Formula &f, const Indexed &x, size_t dim, const Axes &axes,
                    int64_t size, double fill) {
  SmallVector<Level> levels = levelsOf(axes, size);
  while (!levels.empty() && !levels.back().isPadded())
    levels.pop_back();
  Indexed positions = f.iota(x.indices[dim], shapeOf(x.value)[dim]), filled = x;
  for (const Level &level : levels) {
    positions = widen(f, positions, level);
    if (level.isPadded()) {
      Indexed isReal = isBelow(f, positions, level.size);
      filled = f.select(isReal, filled, f.number(fill));
    }
  }
  return filled;
}

// Element i of device d has the place d·chunk + i. Its position is less than
// that by d·back in the first half, and by d·(chunk + back) - shift in the
// second.

Indexed foldedPositions(Formula &f, int64_t devices, int64_t size) {
  Fold fold(devices, size);
  Indexed places = f.iota('a', devices * fold.chunk);
  Indexed device = f.map<QuotientOp>({places, f.integer(fold.chunk)});
  Indexed isFront =
      isBelow(f, f.sub(places, times(f, device, fold.chunk)), fold.front);
  Indexed front = times(f, device, fold.back);
  Indexed stepsBack = times(f, device, fold.chunk + fold.back);
  Indexed back = f.sub(stepsBack, f.integer(fold.shift));
  return f.sub(places, f.select(isFront, front, back));
}

Indexed foldedPlaces(Formula &f, int64_t devices, int64_t size) {
  Fold fold(devices, size);
  Indexed positions = f.iota('a', size);
  if (fold.back == 0)
    return positions;
  Indexed isFront = isBelow(f, positions, devices * fold.front);
  Indexed front = times(
      f, f.map<QuotientOp>({positions, f.integer(fold.front)}), fold.back);
  // Second halves count their devices from the end.
  Indexed fromEnd = f.sub(f.integer(devices * fold.chunk - 1), positions);
  Indexed stepsBack =
      times(f, f.map<QuotientOp>({fromEnd, f.integer(fold.back)}),
            fold.chunk + fold.back);
  Indexed back = f.sub(stepsBack, f.integer(fold.shift));
  return f.add(positions, f.select(isFront, front, back));
}

} // namespace kerf
