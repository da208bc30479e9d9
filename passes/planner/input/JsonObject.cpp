#include "passes/planner/input/JsonObject.h"

#include "passes/planner/input/JsonText.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <cstring>
#include <fstream>

namespace kerf {

/// `Json::merge_patch`, in time that is linear in the size of `patch`.
static Json merged(const Json &base, const Json &patch) {
  if (!patch.is_object())
    return patch;
  Json result = base.is_object() ? base : Json::object();
  Json::object_t added;
  for (const auto &[key, value] : patch.items())
    if (value.is_null())
      result.erase(key);
    else if (result.contains(key))
      result[key] = merged(result[key], value);
    else
      added.emplace_back(key, merged(nullptr, value));
  for (auto &[key, value] : added)
    result.get_ref<Json::object_t &>().emplace_back(key, std::move(value));
  return result;
}

/// People and spreadsheets put numbers in quotes.
static std::string quoteAdvice(const Json &value) {
  return value.is_string() && Json::accept(value.get<std::string>())
             ? ", without quotes"
             : "";
}

std::string readTextFile(const std::string &path, size_t mostMib) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 65536> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    text.append(block.data(), file.gcount());
    if (text.size() > mostMib << 20)
      throw InputError(path + ": is larger than " + std::to_string(mostMib) +
                       " MiB; is it the right file?");
  }
  if (!file.eof())
    throw InputError(path + ": cannot read it: " + std::strerror(errno));
  return text;
}

JsonObject::JsonObject(const Json &json, std::string source)
    : value(std::make_shared<Json>(json)), name(std::move(source)) {
  if (!json.is_object())
    throw InputError(name + ": holds " + show(json) +
                     ", but needs a JSON object");
}

JsonObject JsonObject::parse(const std::string &text,
                             const std::string &source) {
  return {parseJson(text, source), source};
}

JsonObject JsonObject::readFile(const std::string &path, size_t mostMib) {
  return parse(readTextFile(path, mostMib), path);
}

Words JsonObject::keys() const {
  Words keys;
  for (const auto &item : value->items())
    keys.push_back(item.key());
  return keys;
}

const Json *JsonObject::find(const std::string &key, bool isRequired,
                             const std::string &expected) {
  if (std::ranges::count(asked, key) == 0)
    asked.push_back(key);
  auto found = value->find(key);
  if (found != value->end() && !found->is_null())
    return &*found;
  if (isRequired)
    throw InputError(name + ": \"" + path + key + "\" is missing; it needs " +
                     expected);
  return nullptr;
}

bool JsonObject::has(const std::string &key) {
  return find(key, false, "") != nullptr;
}

int64_t JsonObject::integer(const std::string &key, int64_t least, int64_t most,
                            std::optional<int64_t> fallback) {
  std::string expected = "a whole number from " + std::to_string(least) +
                         " to " + std::to_string(most);
  const Json *found = find(key, !fallback, expected);
  if (!found)
    return fallback.value_or(0);
  double number = found->is_number() ? found->get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(least) ||
      number > static_cast<double>(most))
    refuse(key, ", but needs " + expected + quoteAdvice(*found));
  return static_cast<int64_t>(number);
}

double JsonObject::number(const std::string &key, double least, double most,
                          std::optional<double> fallback) {
  std::string expected = "a number from " + show(least) + " to " + show(most);
  const Json *found = find(key, !fallback, expected);
  if (!found)
    return fallback.value_or(0);
  if (!found->is_number() || found->get<double>() < least ||
      found->get<double>() > most)
    refuse(key, ", but needs " + expected + quoteAdvice(*found));
  return found->get<double>();
}

double JsonObject::quantity(const std::string &key, Unit unit,
                            std::optional<double> fallback) {
  const Json *found = find(key, !fallback, describe(unit));
  if (!found)
    return fallback.value_or(0);
  std::optional<double> parsed = parseQuantity(
      found->is_string() ? found->get<std::string>() : found->dump(), unit);
  if (!parsed)
    refuse(key, ", but needs " + describe(unit));
  return *parsed;
}

double JsonObject::magnitude(const std::string &key, Unit unit,
                             std::optional<double> fallback) {
  double amount = quantity(key, unit, fallback);
  if (amount < kLeastMagnitude)
    refuse(key, ", which is too little; it needs " + describe(unit));
  return amount;
}

double JsonObject::latency(const std::string &key) {
  double seconds = quantity(key, Unit::Seconds, 0);
  if (seconds >= 1)
    refuse(key,
           ", which is a second or more; it needs " + describe(Unit::Seconds));
  return seconds;
}

bool JsonObject::flag(const std::string &key, std::optional<bool> fallback) {
  const Json *found = find(key, !fallback, "true or false");
  if (found && !found->is_boolean())
    refuse(key, ", but needs true or false" + quoteAdvice(*found));
  return found ? found->get<bool>() : fallback.value_or(false);
}

std::string JsonObject::text(const std::string &key,
                             std::optional<std::string> fallback) {
  const Json *found = find(key, !fallback, "a string");
  if (found && !found->is_string())
    refuse(key, ", but needs a string");
  return found ? found->get<std::string>() : std::move(fallback).value_or("");
}

std::string JsonObject::choice(const std::string &key, const Words &choices,
                               std::optional<std::string> fallback) {
  find(key, !fallback, either(choices));
  std::string chosen = text(key, std::move(fallback));
  if (std::ranges::count(choices, chosen) == 0)
    refuse(key, ", which is not supported; Kerf supports " + either(choices));
  return chosen;
}

Words JsonObject::texts(const std::string &key) {
  const Json *found = find(key, false, "");
  if (found &&
      !(found->is_array() && std::ranges::all_of(*found, &Json::is_string)))
    refuse(key, ", but needs a list of strings");
  return found ? found->get<Words>() : Words();
}

std::vector<int64_t> JsonObject::integers(const std::string &key) {
  const Json *found = find(key, true, "a list of whole numbers");
  auto isWhole = [](const Json &item) {
    double number = item.is_number() ? item.get<double>() : NAN;
    return number == std::floor(number) && std::abs(number) < 0x1p63;
  };
  if (!found->is_array() || !std::ranges::all_of(*found, isWhole))
    refuse(key, ", but needs a list of whole numbers");
  return found->get<std::vector<int64_t>>();
}

JsonObject JsonObject::object(const std::string &key) {
  const Json *found = find(key, true, "an object");
  if (!found->is_object())
    refuse(key, ", but needs an object");
  JsonObject inner(*found, name);
  inner.path = path + key + ".";
  return inner;
}

std::vector<JsonObject> JsonObject::objects(const std::string &key) {
  const Json *found = find(key, false, "");
  if (!found)
    return {};
  if (!found->is_array() || !std::ranges::all_of(*found, &Json::is_object))
    refuse(key, ", but needs a list of objects");
  std::vector<JsonObject> list;
  for (const Json &item : *found) {
    std::string inner = path + key + "[" + std::to_string(list.size()) + "].";
    list.emplace_back(item, name).path = inner;
  }
  return list;
}

JsonObject JsonObject::over(const Json &base) const {
  JsonObject result = *this;
  result.value = std::make_shared<Json>(merged(base, *value));
  return result;
}

void JsonObject::expectFormat(const std::string &format, int64_t version) {
  if (*find("format", true, show(format)) != format)
    refuse("format", ", but needs " + show(format));
  if (integer("version", 1, INT32_MAX) > version)
    refuse("version", ", but this Kerf reads version " +
                          std::to_string(version) + "; use a newer Kerf");
}

bool JsonObject::isOff(const std::string &key) const {
  Json found = value->value(key, Json());
  return found.empty() || found == false || found == 0 || found == "";
}

Words JsonObject::unreadKeys() const {
  Words unread = keys();
  std::erase_if(unread, [&](const std::string &key) {
    return std::ranges::count(asked, key) > 0;
  });
  return unread;
}

void JsonObject::refuseUnreadKeys() const {
  Words unread = unreadKeys();
  if (!unread.empty())
    throw InputError(name + ": unknown key " + show(path + unread.front()) +
                     "; " + suggest(unread.front(), asked));
}

void JsonObject::refuse(const std::string &key,
                        const std::string &reason) const {
  throw InputError(name + ": " + show(path + key) + " is " +
                   show(value->value(key, Json())) + reason);
}

} // namespace kerf
