// Simulated devices, whose elements remember where they came from.

#ifndef KERF_TEST_DIALECTS_LAYOUT_DEVICES_H
#define KERF_TEST_DIALECTS_LAYOUT_DEVICES_H

#include "dialects/layout/Reshard.h"

namespace kerf::test {

class Devices {
public:
  Devices(Mesh mesh, Shape shape, const Sharding &sharding);

  /// Does what `--dist-localize` makes of a step, whose `result` it ignores:
  /// one collective on whole chunks, padded or trimmed at the end to `local`.
  /// False if the devices of a group hold pieces that do not go together.
  bool play(const ReshardStep &step, const Shape &local);

  bool holds(const Sharding &sharding) const;

  /// By one device, times the number of devices.
  int64_t sentElements = 0;

private:
  /// Global positions along a dimension; -1 is padding.
  using Positions = std::vector<int64_t>;
  struct Piece {
    std::vector<Positions> dims;
    /// A bit for each of the original partial values that it has added up.
    uint64_t terms = 0;
  };

  Positions positionsOf(int64_t rank, size_t dim, const Axes &axes) const;
  /// The ranks that differ from `rank` only on `axes`, by their index.
  std::vector<int64_t> groupOf(int64_t rank, const Axes &axes) const;

  Mesh mesh;
  Shape shape;
  std::vector<Piece> pieces;
  uint64_t allTerms = 0;
};

} // namespace kerf::test

#endif // KERF_TEST_DIALECTS_LAYOUT_DEVICES_H
