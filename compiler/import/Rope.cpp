// The arithmetic is in f32, as in transformers: an angle is a frequency times a
// position, so at long positions a frequency's last bit shows.

#include "compiler/import/Rope.h"

#include <cmath>
#include <numbers>

namespace kerf::import {

static float readPositive(JsonObject &fields, const std::string &key,
                          std::optional<double> fallback = {}) {
  return static_cast<float>(fields.number(key, 1e-6, 1e15, fallback));
}

static void expectWholeHeads(JsonObject &fields) {
  if (fields.number("partial_rotary_factor", 0, 1, 1) != 1)
    fields.refuse("partial_rotary_factor",
                  ", which is not supported; Kerf supports 1");
}

/// Waves that turn only a few times within the original context are slowed by
/// `factor`, fast ones are kept, and those between are blended.
static void scaleAsLlama3(std::vector<float> &frequencies, JsonObject &fields,
                          float originalContext) {
  float factor = readPositive(fields, "factor");
  float low = readPositive(fields, "low_freq_factor");
  float high = readPositive(fields, "high_freq_factor");
  if (high <= low)
    fields.refuse("high_freq_factor",
                  ", but needs to be above \"low_freq_factor\"");
  for (float &frequency : frequencies) {
    float wavelength = 2 * std::numbers::pi_v<float> / frequency;
    float kept = (originalContext / wavelength - low) / (high - low);
    if (kept < 0)
      frequency /= factor;
    else if (kept <= 1)
      frequency = (1 - kept) * frequency / factor + kept * frequency;
  }
}

std::vector<float> readRopeFrequencies(Config &config, int64_t headSize,
                                       int64_t contextLength) {
  config.expectFlag("rope_interleaved", false);
  expectWholeHeads(config);
  // The older spelling wins, and a theta inside either wins over one outside.
  config.ignore({"rope_scaling", "rope_parameters"});
  std::string key =
      config.isOff("rope_scaling") ? "rope_parameters" : "rope_scaling";
  JsonObject fields = config.has(key)
                          ? config.object(key)
                          : JsonObject::parse("{}", config.source());
  expectWholeHeads(fields);
  float theta = readPositive(fields, "rope_theta",
                             readPositive(config, "rope_theta", 1e4));

  std::vector<float> half;
  for (int64_t i = 0; i < headSize; i += 2)
    half.push_back(1 / std::pow(theta, static_cast<float>(i) /
                                           static_cast<float>(headSize)));

  bool hasOldName = fields.has("type");
  std::string type = fields.choice(
      hasOldName && !fields.has("rope_type") ? "type" : "rope_type",
      {"default", "linear", "llama3"}, "default");
  if (type == "linear") {
    float factor = readPositive(fields, "factor");
    for (float &frequency : half)
      frequency /= factor;
  } else if (type == "llama3") {
    key = "original_max_position_embeddings";
    int64_t original =
        config.size(key, fields.integer(key, 1, kMostSize, contextLength));
    scaleAsLlama3(half, fields, static_cast<float>(original));
  }
  fields.refuseUnreadKeys();

  std::vector<float> frequencies = half;
  frequencies.insert(frequencies.end(), half.begin(), half.end());
  return frequencies;
}

} // namespace kerf::import
