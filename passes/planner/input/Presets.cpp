#include "passes/planner/input/Presets.h"

#include <nlohmann/json.hpp>

namespace kerf {

Presets::Presets(const std::string &text)
    : table(Json::parse(text), "presets") {}

std::optional<std::string> Presets::find(const std::string &typed) const {
  std::string name = lowercase(typed);
  std::ranges::replace(name, '_', '-');
  for (const auto &[key, preset] : json().items())
    if (key == name ||
        std::ranges::count(preset.value("aliases", Words()), name) > 0)
      return key;
  return std::nullopt;
}

JsonObject Presets::expand(JsonObject fields) const {
  fields.has("sources");
  if (!fields.has("preset"))
    return fields;
  std::optional<std::string> name = find(fields.text("preset"));
  if (!name)
    fields.refuse("preset", "; " + suggest(fields.text("preset"), names()));
  Json base = expand({json().at(*name), *name}).json();
  base.erase("aliases");
  base.erase("driver_name");
  return fields.over(base);
}

} // namespace kerf
