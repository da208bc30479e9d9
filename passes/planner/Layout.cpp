#include "passes/planner/Layout.h"

#include "passes/planner/input/JsonObject.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <set>

namespace kerf::planner {
namespace {

constexpr int64_t kMostCount = int64_t{1} << 24;

struct CountKey {
  const char *name;
  int64_t least;
  int64_t Layout::*value;
  std::optional<int64_t> Pins::*pin;
};
constexpr std::array<CountKey, 5> kCountKeys = {{
    {"dp", 1, &Layout::dp, &Pins::dp},
    {"tp", 1, &Layout::tp, &Pins::tp},
    {"pp", 1, &Layout::pp, &Pins::pp},
    {"idle", 0, &Layout::idle, &Pins::idle},
    {"micro", 1, &Layout::micro, &Pins::micro},
}};

/// A key of the layout language of which only the first value is implemented.
struct FixedKey {
  const char *name, *value;
};
constexpr std::array<FixedKey, 7> kFixedKeys = {{
    {"cp", "1"},
    {"ep", "1"},
    {"sp", "off"},
    {"zero", "0"},
    {"recompute", "none"},
    {"depth", "1"},
    {"chunks", "1"},
}};

} // namespace

static std::string nameOf(Scheme scheme) {
  return scheme == Scheme::Auto ? "auto" : "1d";
}

static std::string stagesText(const std::vector<int64_t> &stages) {
  Words counts;
  for (int64_t layers : stages)
    counts.push_back(std::to_string(layers));
  return joinWords(counts, "/");
}

static std::vector<int64_t> parseStages(const std::string &value) {
  std::vector<int64_t> stages;
  for (const std::string &word : split(value, '/')) {
    std::optional<int64_t> layers = parseInteger(word);
    if (!layers || *layers < 0 || *layers > kMostCount)
      throw InputError(
          "stages=" + value +
          " needs the number of layers in each stage, as in stages=7/8/8/7");
    stages.push_back(*layers);
  }
  return stages;
}

[[noreturn]] static void refuseValue(const std::string &key,
                                     const std::string &value,
                                     const Words &supported,
                                     const Words &planned) {
  if (std::ranges::count(planned, value) > 0)
    throw InputError(key + "=" + value + " is not supported yet; use " +
                     either(supported));
  throw InputError("unknown " + key + " '" + value + "'; " +
                   suggest(value, supported));
}

static void pin(Pins &pins, const std::string &key, const std::string &value) {
  if (auto *count = std::ranges::find(kCountKeys, key, &CountKey::name);
      count != kCountKeys.end()) {
    std::optional<int64_t> number = parseInteger(value);
    if (!number || *number < count->least || *number > kMostCount)
      throw InputError(key + "=" + value + " needs a whole number from " +
                       std::to_string(count->least) + " to " +
                       std::to_string(kMostCount));
    pins.*count->pin = number;
  } else if (auto *fixed = std::ranges::find(kFixedKeys, key, &FixedKey::name);
             fixed != kFixedKeys.end()) {
    if (value != fixed->value)
      throw InputError(key + "=" + value + " is not supported yet; use " + key +
                       "=" + fixed->value);
  } else if (key == "scheme") {
    if (value != "1d" && value != "auto")
      refuseValue(key, value, {"1d", "auto"}, {"2d", "2.5d", "3d"});
    pins.scheme = value == "auto" ? Scheme::Auto : Scheme::OneD;
  } else if (key == "schedule") {
    pins.schedule = parseScheduleKind(value);
    if (!pins.schedule)
      refuseValue(key, value, {"1f1b", "gpipe"},
                  {"interleaved", "zero-bubble"});
  } else if (key == "stages") {
    if (!value.empty())
      pins.stages = parseStages(value);
  } else {
    throw InputError("unknown layout key '" + key + "'; " +
                     suggest(key, JsonObject(toJson(Layout()), "").keys()));
  }
}

Pins parsePins(std::string_view text) {
  Pins pins;
  std::set<std::string> seen;
  for (const std::string &item : split(lowercase(text), ',')) {
    if (item.empty())
      continue;
    Words sides = split(item, '=');
    if (sides.size() != 2)
      throw InputError("'" + item +
                       "' is not KEY=VALUE; a layout looks like dp=4,tp=8");
    if (!seen.insert(sides[0]).second)
      throw InputError(sides[0] + " is pinned twice; keep one");
    pin(pins, sides[0], sides[1]);
  }
  return pins;
}

Pins pinsFromJson(const Json &json) {
  if (!json.is_object())
    throw InputError("a layout is an object, such as {\"dp\": 4, \"tp\": 8}");
  Pins pins;
  for (const auto &[key, value] : json.items())
    pin(pins, key, value.is_string() ? value.get<std::string>() : value.dump());
  return pins;
}

Pins pinAll(const Layout &layout) {
  Pins pins;
  for (const CountKey &key : kCountKeys)
    pins.*key.pin = layout.*key.value;
  pins.scheme = layout.scheme;
  pins.schedule = layout.schedule;
  if (!layout.stages.empty())
    pins.stages = layout.stages;
  return pins;
}

std::string toString(const Layout &layout) {
  Words items;
  for (const CountKey &key : kCountKeys)
    if (layout.*key.value > 0)
      items.push_back(key.name + ("=" + std::to_string(layout.*key.value)));
  if (layout.tp > 1)
    items.push_back("scheme=" + nameOf(layout.scheme));
  if (layout.pp > 1) {
    items.push_back("schedule=" + std::string(nameOf(layout.schedule)));
    items.push_back("stages=" + stagesText(layout.stages));
  }
  return joinWords(items, ",");
}

Json toJson(const Layout &layout) {
  Json json;
  for (const CountKey &key : kCountKeys)
    json[key.name] = layout.*key.value;
  json["scheme"] = nameOf(layout.scheme);
  json["schedule"] = nameOf(layout.schedule);
  json["stages"] = stagesText(layout.stages);
  for (const FixedKey &key : kFixedKeys) {
    std::optional<int64_t> number = parseInteger(key.value);
    json[key.name] = number ? Json(*number) : Json(key.value);
  }
  return json;
}

} // namespace kerf::planner
