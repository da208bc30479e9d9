// One of a cluster's processors.

#ifndef KERF_PASSES_PLANNER_COST_DEVICE_H
#define KERF_PASSES_PLANNER_COST_DEVICE_H

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <string>

namespace kerf {
class JsonObject;
} // namespace kerf

namespace kerf::planner {

struct Device {
  std::string name;
  /// `sm_90` for a GPU, and empty for a CPU.
  std::string architecture;
  /// What a large GEMM achieves, and the data sheet's bf16 figure.
  double f32FlopsPerSecond = 0, bf16FlopsPerSecond = 0, peakFlopsPerSecond = 0;
  /// The size of m, n or k at which a GEMM reaches half of that rate.
  double gemmHalfRateSize = 0;
  /// The multiprocessors that take a GEMM's tiles in waves, or 0 for a CPU.
  int64_t processors = 0;
  /// The shares of the rate that are left to a GEMM that fills its waves with
  /// smaller tiles, and to one whose rows are not multiples of 16 bytes.
  double smallTileEfficiency = 1, unalignedEfficiency = 1;
  /// Attention's rate as a share of a large GEMM's: with the kernel that is
  /// tuned for this device, and with FlashAttention 2.
  double attentionEfficiency = 1, portableAttentionEfficiency = 1;
  /// The keys, and a head's width, at which attention reaches half of that.
  double attentionHalfRateKeys = 0, attentionHalfRateWidth = 0;
  /// What a streaming kernel achieves, reads and writes together.
  double memoryBytesPerSecond = 0;
  double launchSeconds = 0;
  /// The share of a collective's time that the kernels beside it lose.
  double overlapSlowdown = 0;
  int64_t memoryBytes = 0;
  /// Taken by the driver and the libraries' workspaces.
  int64_t reservedBytes = 0;

  bool isGpu() const { return !architecture.empty(); }
};

/// The `device` of a cluster file, which may start from a preset. Throws
/// `InputError`.
Device readDevice(const JsonObject &given);
nlohmann::ordered_json toJson(const Device &device);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_DEVICE_H
