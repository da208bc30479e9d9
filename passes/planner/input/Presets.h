// Named JSON objects that a file, or another of them, may start from by giving
// the name as its `preset`.

#ifndef KERF_PASSES_PLANNER_INPUT_PRESETS_H
#define KERF_PASSES_PLANNER_INPUT_PRESETS_H

#include "passes/planner/input/JsonObject.h"

namespace kerf {

class Presets {
public:
  /// `text` maps each name to its object. An object's `aliases` and
  /// `driver_name` serve to find it, and are not inherited.
  explicit Presets(const std::string &text);

  const Json &json() const { return table.json(); }
  Words names() const { return table.keys(); }
  /// `H100_SXM` is `h100-sxm`, which is an alias of `h100`.
  std::optional<std::string> find(const std::string &typed) const;
  /// `fields` over the preset that they name, if any. Their `preset` and
  /// `sources` count as read.
  JsonObject expand(JsonObject fields) const;

private:
  JsonObject table;
};

} // namespace kerf

#endif // KERF_PASSES_PLANNER_INPUT_PRESETS_H
