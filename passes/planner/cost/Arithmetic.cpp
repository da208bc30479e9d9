#include "passes/planner/cost/Arithmetic.h"

#include <algorithm>
#include <cmath>

namespace kerf::planner {

static double rateOf(const Device &device, int64_t elementBytes) {
  return elementBytes == 2 ? device.bf16FlopsPerSecond
                           : device.f32FlopsPerSecond;
}

/// Each processor takes one tile of the result at a time, so a last wave that
/// is partly empty takes as long as a full one. Smaller tiles, or a split of k,
/// keep every processor busy at a lower rate. The library takes the faster way.
static double waveEfficiency(const Device &device, const GemmShape &shape) {
  if (device.processors == 0)
    return 1;
  constexpr double kLongSide = 256, kShortSide = 128;
  auto tilesOf = [](double rows, double columns) {
    return std::ceil(rows / kLongSide) * std::ceil(columns / kShortSide);
  };
  auto processors = static_cast<double>(device.processors);
  double tiles = shape.count *
                 std::min(tilesOf(shape.m, shape.n), tilesOf(shape.n, shape.m));
  double room =
      std::ceil(tiles / processors) * processors * kLongSide * kShortSide;
  return std::max(shape.count * shape.m * shape.n / room,
                  device.smallTileEfficiency);
}

double gemmSeconds(const Device &device, const GemmShape &shape) {
  double rate =
      rateOf(device, shape.elementBytes) * waveEfficiency(device, shape) /
      (1 + device.gemmHalfRateSize * (1 / shape.m + 1 / shape.n + 1 / shape.k));
  if (!shape.isAligned && shape.elementBytes == 2)
    rate *= device.unalignedEfficiency;
  return 2 * shape.count * shape.m * shape.n * shape.k / rate;
}

double attentionSeconds(const Device &device, const AttentionShape &shape,
                        Framework::Kernels::Attention kernel) {
  using enum Framework::Kernels::Attention;
  double rate = rateOf(device, shape.elementBytes);
  if (kernel == Plain) {
    // Two whole products forward and four backward. Heads that do not start on
    // 16 bytes are multiplied without tensor cores.
    if (shape.width * shape.elementBytes % 16 != 0)
      rate = std::min(rate, device.f32FlopsPerSecond);
    return (shape.backward ? 8 : 4) * shape.points / rate;
  }
  rate *= kernel == Tuned ? device.attentionEfficiency
                          : device.portableAttentionEfficiency;
  rate /= 1 + device.attentionHalfRateKeys / static_cast<double>(shape.keys) +
          device.attentionHalfRateWidth / static_cast<double>(shape.width);
  return shape.flopsPerPoint * shape.points / rate;
}

} // namespace kerf::planner
