// The arithmetic is in f32, as in transformers: an angle is a frequency times a
// position, so at long positions a frequency's last bit shows.

#include "compiler/import/Rope.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kerf::import {
namespace {

constexpr double kLeast = 1e-6, kMost = 1e15;

double readPositive(JsonObject &fields, const std::string &key,
                    std::optional<double> fallback = {}) {
  return fields.number(key, kLeast, kMost, fallback);
}

/// Reads one type of scaling with each method.
struct Scalings {
  Config &config;
  JsonObject &fields;
  double theta;
  /// The elements that turn.
  int64_t size;
  int64_t contextLength;

  /// Of each pair: the positions that it takes to turn by one radian.
  static std::vector<float> periodsOf(double theta, int64_t size) {
    std::vector<float> periods;
    for (int64_t i = 0; i < size; i += 2)
      periods.push_back(
          std::pow(static_cast<float>(theta),
                   static_cast<float>(i) / static_cast<float>(size)));
    return periods;
  }

  static Rope::Waves wavesOf(double theta, int64_t size) {
    Rope::Waves waves{periodsOf(theta, size)};
    for (float &period : waves.frequencies)
      period = 1 / period;
    return waves;
  }

  static Rope fixed(const Rope::Waves &waves) {
    return {[=](int64_t) { return waves; }};
  }

  /// The context that the model had before it was stretched.
  double originalContext() const {
    std::string key = "original_max_position_embeddings";
    return static_cast<double>(
        config.size(key, fields.integer(key, 1, kMostSize, contextLength)));
  }

  double stretch() const {
    return readPositive(fields, "factor",
                        static_cast<double>(contextLength) / originalContext());
  }

  Rope plain() const { return fixed(wavesOf(theta, size)); }

  Rope linear() const {
    auto factor = static_cast<float>(readPositive(fields, "factor"));
    Rope::Waves waves = wavesOf(theta, size);
    for (float &frequency : waves.frequencies)
      frequency /= factor;
    return fixed(waves);
  }

  /// Theta grows with a sequence that is longer than the context.
  Rope dynamic() const {
    double factor = readPositive(fields, "factor");
    fields.has("original_max_position_embeddings");
    return {[factor, theta = theta, size = size,
             context = static_cast<double>(contextLength)](int64_t sequence) {
      double excess =
          std::max(static_cast<double>(sequence) / context - 1, 0.0);
      auto elements = static_cast<double>(size);
      return wavesOf(
          theta * std::pow(1 + factor * excess, elements / (elements - 2)),
          size);
    }};
  }

  /// Waves that turn only a few times within the original context are slowed by
  /// `factor`, fast ones are kept, and those between are blended.
  Rope llama3() const {
    auto read = [&](const char *key) {
      return static_cast<float>(readPositive(fields, key));
    };
    float factor = read("factor");
    float low = read("low_freq_factor"), high = read("high_freq_factor");
    if (high <= low)
      fields.refuse("high_freq_factor",
                    ", but needs to be above \"low_freq_factor\"");
    auto context = static_cast<float>(originalContext());
    Rope::Waves waves = wavesOf(theta, size);
    for (float &frequency : waves.frequencies) {
      float wavelength = 2 * std::numbers::pi_v<float> / frequency;
      float kept = (context / wavelength - low) / (high - low);
      if (kept < 0)
        frequency /= factor;
      else if (kept <= 1)
        frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
    return fixed(waves);
  }

  /// Like `llama3`, but it blends along the pairs' numbers, and has a gain.
  Rope yarn() const {
    if (theta <= 1)
      fields.refuse(fields.has("rope_type") ? "rope_type" : "type",
                    ", which needs a \"rope_theta\" above 1");
    double factor = stretch();
    // Where the pair lies that turns so many times in the original context.
    auto pairThatTurns = [&](const char *key, double usual) {
      double turns = fields.number(key, 0, kMost, 0);
      return static_cast<double>(size) / 2 *
             std::log(originalContext() /
                      (2 * std::numbers::pi * (turns > 0 ? turns : usual))) /
             std::log(theta);
    };
    double first = pairThatTurns("beta_fast", 32),
           last = pairThatTurns("beta_slow", 1);
    if (fields.flag("truncate", true)) {
      first = std::floor(first);
      last = std::ceil(last);
    }
    first = std::max(first, 0.0);
    last = std::min(last, static_cast<double>(size - 1));
    auto ramp = static_cast<float>(first == last ? 0.001 : last - first);

    Rope::Waves waves;
    for (float period : periodsOf(theta, size)) {
      auto pair = static_cast<float>(waves.frequencies.size());
      float kept =
          1 - std::clamp((pair - static_cast<float>(first)) / ramp, 0.0F, 1.0F);
      waves.frequencies.push_back(1 / (static_cast<float>(factor) * period) *
                                      (1 - kept) +
                                  1 / period * kept);
    }

    auto gainAt = [&](double strength) {
      return 1 + 0.1 * strength * std::log(std::max(factor, 1.0));
    };
    double own = fields.number("mscale", 0, 1e3, 0),
           all = fields.number("mscale_all_dim", 0, 1e3, 0);
    waves.gain = static_cast<float>(readPositive(
        fields, "attention_factor",
        own > 0 && all > 0 ? gainAt(own) / gainAt(all) : gainAt(1)));
    Rope rope = fixed(waves);
    rope.scoreFactor = gainAt(all) * gainAt(all);
    return rope;
  }

  /// Each pair has its own factor, from one list for a sequence within the
  /// original context and from another for a longer one.
  Rope longRope() const {
    double context = originalContext(), factor = stretch();
    auto gain = static_cast<float>(
        readPositive(fields, "attention_factor",
                     factor > 1 && context > 1
                         ? std::sqrt(1 + std::log(factor) / std::log(context))
                         : 1));
    auto read = [&](const std::string &key) {
      Rope::Waves waves{periodsOf(theta, size), gain};
      Json list = fields.has(key) ? fields.json()[key] : Json();
      if (!list.is_array() || list.size() != waves.frequencies.size() ||
          !std::ranges::all_of(list, [](const Json &x) {
            return x.is_number() && x >= kLeast && x <= kMost;
          }))
        fields.refuse(key, ", but needs a list of " +
                               std::to_string(waves.frequencies.size()) +
                               " positive numbers, one for each rotated pair");
      for (size_t i = 0; i < list.size(); ++i)
        waves.frequencies[i] =
            1 / (list[i].get<float>() * waves.frequencies[i]);
      return waves;
    };
    return {[context, near = read("short_factor"),
             far = read("long_factor")](int64_t sequence) {
      return static_cast<double>(sequence) > context ? far : near;
    }};
  }
};

struct Type {
  const char *name;
  Rope (Scalings::*read)() const;
};
constexpr auto kTypes = std::to_array<Type>({
    {"default", &Scalings::plain},
    {"linear", &Scalings::linear},
    {"dynamic", &Scalings::dynamic},
    {"llama3", &Scalings::llama3},
    {"yarn", &Scalings::yarn},
    {"longrope", &Scalings::longRope},
});

const Type &readType(JsonObject &fields, const RopeDialect &dialect) {
  Words names;
  for (const Type &type : kTypes)
    names.emplace_back(type.name);
  std::string key =
      fields.has("type") && !fields.has("rope_type") ? "type" : "rope_type";
  std::string name =
      std::ranges::count(dialect.longRopeAliases, fields.text(key, "")) > 0
          ? "longrope"
          : fields.choice(key, names, "default");
  return *std::ranges::find(kTypes, name, &Type::name);
}

double readShare(Config &config, JsonObject &fields,
                 const RopeDialect &dialect) {
  std::string key = "partial_rotary_factor";
  if (dialect.share)
    return fields.number(key, 0, 1,
                         config.number(config.spelling(key, dialect.shareAlias),
                                       0, 1, dialect.share));
  for (JsonObject *place : {static_cast<JsonObject *>(&config), &fields})
    if (place->number(key, 0, 1, 1) != 1)
      place->refuse(key, ", but " + config.text("model_type") +
                             " rotates whole heads; it needs 1");
  return 1;
}

} // namespace

void readRope(Config &config, Decoder &model, char index,
              const std::string &sizeKey, const RopeDialect &dialect) {
  // The older spelling wins, and a key inside either wins over one outside.
  config.ignore(
      {"rope_scaling", "rope_parameters", "original_max_position_embeddings"});
  std::string key =
      config.isOff("rope_scaling") ? "rope_parameters" : "rope_scaling";
  JsonObject fields = config.has(key)
                          ? config.object(key)
                          : JsonObject::parse("{}", config.source());
  double theta = readPositive(
      fields, "rope_theta",
      readPositive(config, config.spelling("rope_theta", dialect.thetaAlias),
                   1e4));

  int64_t headSize = model.sizes.at(index);
  auto size = static_cast<int64_t>(static_cast<double>(headSize) *
                                   readShare(config, fields, dialect));
  if (size == headSize && size % 2 != 0)
    config.refuse(sizeKey,
                  ", but rotary embeddings need heads of an even size, not " +
                      std::to_string(size));
  Scalings scalings{config, fields, theta, size, model.contextLength};
  Rope rope = (scalings.*readType(fields, dialect).read)();
  fields.refuseUnreadKeys();
  rope.index = index;
  if (size > 0)
    model.rope = rope;
}

} // namespace kerf::import
