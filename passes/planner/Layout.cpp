#include "passes/planner/Layout.h"

#include "passes/planner/input/JsonObject.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

namespace kerf::planner {
namespace {

constexpr int64_t kMostCount = int64_t{1} << 24;
constexpr int64_t kMostPieces = 64;

// How a key's value is read and written.

struct Count {
  int64_t least = 1, most = kMostCount;

  int64_t read(const std::string &key, const std::string &text) const {
    std::optional<int64_t> number = parseInteger(text);
    if (number && *number >= least && *number <= most)
      return *number;
    throw InputError(key + "=" + text + " needs a whole number from " +
                     std::to_string(least) + " to " + std::to_string(most));
  }
  static Json write(int64_t value) { return value; }
};

template <typename Value>
struct OneOf {
  /// In the order of the values.
  Words names;

  Value read(const std::string &key, const std::string &text) const {
    auto found = std::ranges::find(names, text);
    if (found == names.end())
      throw InputError("unknown " + key + " '" + text + "'; " +
                       suggest(text, names));
    return static_cast<Value>(found - names.begin());
  }
  Json write(Value value) const { return names[static_cast<size_t>(value)]; }
};

struct LayerCounts {
  static std::optional<std::vector<int64_t>> read(const std::string &,
                                                  const std::string &text) {
    if (text.empty())
      return std::nullopt;
    std::vector<int64_t> stages;
    for (const std::string &word : split(text, '/')) {
      std::optional<int64_t> layers = parseInteger(word);
      if (!layers || *layers < 0 || *layers > kMostCount)
        throw InputError(
            "stages=" + text +
            " needs the number of layers in each stage, as in stages=7/8/8/7");
      stages.push_back(*layers);
    }
    return stages;
  }
  static Json write(const std::vector<int64_t> &stages) {
    Words counts;
    for (int64_t layers : stages)
      counts.push_back(std::to_string(layers));
    return joinWords(counts, "/");
  }
};

constexpr std::array<const char *, 4> kAxisNames = {kStageAxis, kDataAxis,
                                                    kContextAxis, kTensorAxis};

struct AxisNames {
  /// Axes that are left out come first, in their first order.
  static AxisOrder read(const std::string &key, const std::string &text) {
    OneOf<Axis> axes{{kAxisNames.begin(), kAxisNames.end()}};
    AxisOrder order = Layout().order;
    Words names = split(text, '/');
    for (const std::string &name : names) {
      auto *place = std::ranges::find(order, axes.read("axis", name));
      std::rotate(place, place + 1, order.end());
      if (std::ranges::count(names, name) > 1)
        throw InputError(key + "=" + text + " names " + name +
                         " twice; list the axes from the farthest links to the "
                         "fastest, as in order=pp/dp/cp/tp");
    }
    return order;
  }
  static Json write(const AxisOrder &order) {
    Words names;
    for (Axis axis : order)
      names.emplace_back(kAxisNames[static_cast<size_t>(axis)]);
    return joinWords(names, "/");
  }
};

OneOf<Scheme> schemes() { return {{"1d", "2d", "2.5d", "3d", "auto"}}; }

OneOf<Recompute> recomputations() { return {{"none", "selective", "full"}}; }

OneOf<ScheduleKind> schedules() {
  using enum ScheduleKind;
  OneOf<ScheduleKind> kinds;
  for (ScheduleKind kind : {OneFOneB, GPipe, Interleaved, ZeroBubble})
    kinds.names.emplace_back(nameOf(kind));
  return kinds;
}

/// The layout language.
template <typename Visit>
void forEachKey(Visit visit) {
  visit("dp", &Layout::dp, &Pins::dp, Count());
  visit("tp", &Layout::tp, &Pins::tp, Count());
  visit("pp", &Layout::pp, &Pins::pp, Count());
  visit("cp", &Layout::cp, &Pins::cp, Count());
  visit("ep", &Layout::ep, &Pins::ep, Count());
  visit("idle", &Layout::idle, &Pins::idle, Count{0});
  visit("order", &Layout::order, &Pins::order, AxisNames());
  visit("micro", &Layout::micro, &Pins::micro, Count());
  visit("scheme", &Layout::scheme, &Pins::scheme, schemes());
  visit("depth", &Layout::depth, &Pins::depth, Count());
  visit("sp", &Layout::sp, &Pins::sp, OneOf<bool>{{"off", "on"}});
  visit("thrift", &Layout::thrift, &Pins::thrift, Count{0, kMostThrift});
  visit("overlap", &Layout::overlap, &Pins::overlap, Count{0, kMostPieces});
  visit("zero", &Layout::zero, &Pins::zero, Count{0, 3});
  visit("replicas", &Layout::replicas, &Pins::replicas, Count());
  visit("recompute", &Layout::recompute, &Pins::recompute, recomputations());
  visit("kept", &Layout::kept, &Pins::kept, Count{0});
  visit("schedule", &Layout::schedule, &Pins::schedule, schedules());
  visit("chunks", &Layout::chunks, &Pins::chunks, Count());
  visit("stages", &Layout::stages, &Pins::stages, LayerCounts());
}

std::string textOf(const Json &value) {
  if (value.is_string())
    return value.get<std::string>();
  // Some writers of JSON give every number a point.
  std::string text = value.dump();
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

void pin(Pins &pins, const std::string &key, const std::string &value) {
  Words keys;
  forEachKey([&](const char *name, auto, auto pin, const auto &syntax) {
    keys.emplace_back(name);
    if (key == name)
      pins.*pin = syntax.read(key, value);
  });
  if (std::ranges::count(keys, key) == 0)
    throw InputError("unknown layout key '" + key + "'; " + suggest(key, keys));
}

} // namespace

std::string nameOf(Scheme scheme) { return schemes().write(scheme); }

std::string nameOf(Recompute recompute) {
  return recomputations().write(recompute);
}

int64_t rootOf(int64_t number, int n) {
  return static_cast<int64_t>(
      std::pow(static_cast<double>(number) + 0.5, 1.0 / n));
}

Mesh Layout::mesh() const {
  Mesh mesh;
  mesh.axes.reserve(order.size());
  for (Axis axis : order)
    mesh.axes.push_back(
        {kAxisNames[static_cast<size_t>(axis)], 1, sizeOf(axis)});
  return mesh;
}

Axes Layout::expertAxes() const { return join({{kDataAxis, dp / ep, ep}}); }

Axes Layout::zeroAxes() const {
  return zero == 0 ? Axes()
                   : join({{kDataAxis, replicas, dp / replicas},
                           {kContextAxis, 1, cp}});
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
    pin(pins, key, textOf(value));
  return pins;
}

Pins pinAll(const Layout &layout) {
  Pins pins;
  forEachKey([&](const char *, auto value, auto pin, const auto &) {
    pins.*pin = layout.*value;
  });
  if (layout.stages.empty())
    pins.stages.reset();
  return pins;
}

Layout layoutOf(const Pins &pins) {
  Layout layout;
  forEachKey([&](const char *, auto value, auto pin, const auto &) {
    layout.*value = (pins.*pin).value_or(layout.*value);
  });
  return layout;
}

bool includes(const Pins &pins, const Pins &given) {
  bool agrees = true;
  forEachKey([&](const char *, auto, auto pin, const auto &) {
    agrees &= !(given.*pin) || given.*pin == pins.*pin;
  });
  return agrees;
}

std::string toString(const Layout &layout) {
  std::set<std::string> always = {"dp", "tp", "pp", "micro"};
  if (layout.tp > 1)
    always.insert("scheme");
  if (layout.tp > 1 && !hasGrid(layout.scheme))
    always.insert("sp");
  if (layout.dp * layout.cp > 1)
    always.insert("zero");
  if (layout.pp > 1)
    always.insert("schedule");
  Words items;
  forEachKey([&](const std::string &key, auto value, auto, const auto &syntax) {
    if (always.contains(key) || (layout.*value != Layout().*value &&
                                 (key != "stages" || layout.pp > 1)))
      items.push_back(key + "=" + textOf(syntax.write(layout.*value)));
  });
  return joinWords(items, ",");
}

Json toJson(const Layout &layout) {
  Json json;
  forEachKey([&](const char *key, auto value, auto, const auto &syntax) {
    json[key] = syntax.write(layout.*value);
  });
  return json;
}

} // namespace kerf::planner
