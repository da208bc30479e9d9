// Reads the fields of a JSON object that a person may have written. Every
// failure is an `InputError` that names the file, the key, what was found and
// what would work.

#ifndef KERF_PASSES_PLANNER_INPUT_JSONOBJECT_H
#define KERF_PASSES_PLANNER_INPUT_JSONOBJECT_H

#include "passes/planner/input/Quantity.h"
#include "passes/planner/input/Words.h"

#include <nlohmann/json_fwd.hpp>

#include <memory>

namespace kerf {

using Json = nlohmann::ordered_json;

/// Limits on a file's size. The lower is for configs and cluster files, so that
/// a data set given by mistake is refused at once.
inline constexpr size_t kMostTextMib = 256, kMostSettingsMib = 4;

std::string readTextFile(const std::string &path,
                         size_t mostMib = kMostTextMib);

/// A null counts as an absent key. Reading an absent key gives `fallback`, and
/// is an error if there is none.
class JsonObject {
public:
  /// `source` names the object in errors.
  JsonObject(const Json &json, std::string source);
  static JsonObject parse(const std::string &text, const std::string &source);
  static JsonObject readFile(const std::string &path,
                             size_t mostMib = kMostTextMib);

  const Json &json() const { return *value; }
  const std::string &source() const { return name; }
  Words keys() const;
  bool has(const std::string &key);

  int64_t integer(const std::string &key, int64_t least, int64_t most,
                  std::optional<int64_t> fallback = {});
  double number(const std::string &key, double least, double most,
                std::optional<double> fallback = {});
  double quantity(const std::string &key, Unit unit,
                  std::optional<double> fallback = {});
  /// A size or a rate of at least `kLeastMagnitude`.
  double magnitude(const std::string &key, Unit unit,
                   std::optional<double> fallback = {});
  /// Less than a second; 0 if the key is absent.
  double latency(const std::string &key);
  bool flag(const std::string &key, std::optional<bool> fallback = {});
  std::string text(const std::string &key,
                   std::optional<std::string> fallback = {});
  std::string choice(const std::string &key, const Words &choices,
                     std::optional<std::string> fallback = {});
  /// Empty if the key is absent.
  Words texts(const std::string &key);
  std::vector<int64_t> integers(const std::string &key);
  JsonObject object(const std::string &key);
  /// Empty if the key is absent.
  std::vector<JsonObject> objects(const std::string &key);

  /// These fields on top of those of `base`, with objects merged key by key.
  JsonObject over(const Json &base) const;

  /// Checks the `format` and `version` of one of Kerf's own files.
  void expectFormat(const std::string &format, int64_t version);

  /// Whether the key holds null, false, 0, or something empty.
  bool isOff(const std::string &key) const;
  /// The keys that nothing has asked about.
  Words unreadKeys() const;
  void refuseUnreadKeys() const;
  /// Throws `SOURCE: "KEY" is VALUE` + `reason`.
  [[noreturn]] void refuse(const std::string &key,
                           const std::string &reason) const;

private:
  /// Null for an absent key, unless it is required. `expected` is for that
  /// error.
  const Json *find(const std::string &key, bool isRequired,
                   const std::string &expected);

  std::shared_ptr<const Json> value;
  std::string name;
  /// The keys that lead here, as in `device.`.
  std::string path;
  Words asked;
};

} // namespace kerf

#endif // KERF_PASSES_PLANNER_INPUT_JSONOBJECT_H
