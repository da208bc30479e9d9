#include "runtime/Settings.h"

#include "runtime/NumberText.h"

#include <cmath>
#include <numbers>

namespace kerf::runtime {
namespace {

using namespace format;

void forEachSetting(Settings &settings, const RunOptions &options,
                    auto &&visit) {
  auto word = [](const std::string &given) {
    return given.empty() ? std::nullopt : std::optional(given);
  };
  visit("steps", settings.steps, options.steps);
  visit("seed", settings.seed, options.seed);
  visit("lr", settings.learningRate, options.learningRate);
  visit("warmup", settings.warmup, options.warmup);
  visit("schedule", settings.schedule, word(options.schedule));
  visit("min-lr", settings.minLearningRate, options.minLearningRate);
  visit("decay-steps", settings.decaySteps, options.decaySteps);
  visit("weight-decay", settings.weightDecay, options.weightDecay);
  visit("weight-decay-on", settings.decayOn, word(options.decayOn));
  visit("clip", settings.clip, options.clip);
}

using runtime::toText;
std::string toText(const std::string &word) { return word; }

template <typename Value>
std::optional<Value> readSetting(const SafetensorsFile &file,
                                 const std::string &key) {
  if constexpr (std::is_same_v<Value, std::string>) {
    auto found = file.metadata.find(key);
    return found == file.metadata.end() ? std::nullopt
                                        : std::optional(found->second);
  } else {
    return readNumber<Value>(file, key);
  }
}

void checkSchedule(const Settings &settings, const RunOptions &options) {
  if (settings.schedule != "cosine") {
    if (options.minLearningRate || options.decaySteps)
      throw InputError("--min-lr and --decay-steps need --schedule cosine");
    return;
  }
  if (settings.minLearningRate > settings.learningRate)
    throw InputError("--min-lr is " + toText(settings.minLearningRate) +
                     ", but the cosine falls from --lr, which is " +
                     toText(settings.learningRate));
  if (settings.decaySteps > 0 && settings.decaySteps <= settings.warmup)
    throw InputError("--decay-steps is " + toText(settings.decaySteps) +
                     ", but it includes the " + toText(settings.warmup) +
                     " steps of --warmup");
}

} // namespace

StepSettings Settings::at(int64_t step) const {
  auto share = [](int64_t part, int64_t whole) {
    return part < whole ? static_cast<double>(part) / static_cast<double>(whole)
                        : 1.0;
  };
  double rate = learningRate * share(step, warmup);
  if (step > warmup && schedule == "cosine") {
    int64_t last = decaySteps > 0 ? decaySteps : steps;
    double angle = std::numbers::pi * share(step - warmup - 1, last - warmup);
    rate = std::lerp(minLearningRate, learningRate, (1 + std::cos(angle)) / 2);
  }
  return {rate, weightDecay, decayOn == "all", clip};
}

Settings chooseSettings(const RunOptions &options, const Manifest &manifest,
                        const SafetensorsFile *stored,
                        std::vector<std::string> &notes) {
  Settings settings{.learningRate = manifest.learningRate,
                    .weightDecay = manifest.weightDecay};
  bool hasMoved = false;
  forEachSetting(settings, options,
                 [&]<typename Value>(const std::string &key, Value &setting,
                                     const std::optional<Value> &given) {
                   std::optional<Value> before =
                       stored ? readSetting<Value>(*stored, key) : std::nullopt;
                   setting = given.value_or(before.value_or(setting));
                   if (!before || *before == setting)
                     return;
                   if (key == "steps")
                     hasMoved = true;
                   else
                     notes.push_back("--" + key + " is " + toText(setting) +
                                     " from here on; the checkpoint had " +
                                     toText(*before));
                 });
  checkSchedule(settings, options);
  if (hasMoved && settings.schedule == "cosine" && settings.decaySteps == 0)
    notes.push_back("the cosine now ends at step " + toText(settings.steps) +
                    ", with --steps; --decay-steps would hold it in place");
  return settings;
}

Metadata toMetadata(Settings settings) {
  Metadata metadata;
  forEachSetting(settings, {},
                 [&](const char *key, const auto &setting, const auto &) {
                   metadata[key] = toText(setting);
                 });
  return metadata;
}

} // namespace kerf::runtime
