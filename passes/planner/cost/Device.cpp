#include "passes/planner/cost/Device.h"

#include "passes/planner/input/Presets.h"

#include <nlohmann/json.hpp>

namespace kerf::planner {

Device readDevice(const JsonObject &given) {
  static const Presets kPresets(
#include "Devices.json.inc"
  );
  JsonObject fields = kPresets.expand(given);
  Device device;
  device.name = fields.text("name");
  device.architecture = fields.text("architecture", "");
  const std::string &architecture = device.architecture;
  if (device.isGpu() &&
      !(architecture.starts_with("sm_") &&
        parseInteger(architecture.substr(3)).value_or(0) >= 80))
    fields.refuse("architecture",
                  ", but needs sm_80 or later; leave it out for a CPU");
  device.f32FlopsPerSecond = fields.magnitude("f32_rate", Unit::FlopsPerSecond);
  device.bf16FlopsPerSecond = fields.magnitude(
      "bf16_rate", Unit::FlopsPerSecond, device.f32FlopsPerSecond);
  device.peakFlopsPerSecond = fields.magnitude(
      "peak_rate", Unit::FlopsPerSecond, device.bf16FlopsPerSecond);
  device.gemmHalfRateSize = fields.number("gemm_half_rate_size", 0, 65536, 0);
  device.processors = fields.integer("processors", 0, 65536, 0);
  device.smallTileEfficiency =
      fields.number("small_tile_efficiency", 0.001, 1, 1);
  device.unalignedEfficiency =
      fields.number("unaligned_efficiency", 0.001, 1, 1);
  device.attentionEfficiency =
      fields.number("attention_efficiency", 0.001, 1, 1);
  device.portableAttentionEfficiency = fields.number(
      "portable_attention_efficiency", 0.001, 1, device.attentionEfficiency);
  device.attentionHalfRateKeys =
      fields.number("attention_half_rate_keys", 0, 65536, 0);
  device.attentionHalfRateWidth =
      fields.number("attention_half_rate_width", 0, 65536, 0);
  device.overlapSlowdown = fields.number("overlap_slowdown", 0, 1, 0);
  device.memoryBytesPerSecond =
      fields.magnitude("memory_bandwidth", Unit::BytesPerSecond) *
      fields.number("memory_efficiency", 0.001, 1, 1);
  device.launchSeconds = fields.latency("launch_time");
  device.memoryBytes = std::llround(fields.magnitude("memory", Unit::Bytes));
  device.reservedBytes =
      std::llround(fields.quantity("reserved", Unit::Bytes, 0));
  fields.refuseUnreadKeys();
  return device;
}

Json toJson(const Device &device) {
  return {{"name", device.name},
          {"architecture", device.architecture},
          {"f32_rate", device.f32FlopsPerSecond},
          {"bf16_rate", device.bf16FlopsPerSecond},
          {"peak_rate", device.peakFlopsPerSecond},
          {"gemm_half_rate_size", device.gemmHalfRateSize},
          {"processors", device.processors},
          {"small_tile_efficiency", device.smallTileEfficiency},
          {"unaligned_efficiency", device.unalignedEfficiency},
          {"attention_efficiency", device.attentionEfficiency},
          {"portable_attention_efficiency", device.portableAttentionEfficiency},
          {"attention_half_rate_keys", device.attentionHalfRateKeys},
          {"attention_half_rate_width", device.attentionHalfRateWidth},
          {"overlap_slowdown", device.overlapSlowdown},
          {"memory_bandwidth", device.memoryBytesPerSecond},
          {"launch_time", device.launchSeconds},
          {"memory", device.memoryBytes},
          {"reserved", device.reservedBytes}};
}

} // namespace kerf::planner
