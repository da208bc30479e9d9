#include "passes/planner/input/JsonText.h"

#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <set>

namespace kerf {
namespace {

/// What people, Python and word processors write where JSON allows none of it.
/// Empty if the byte `at` starts no such thing.
std::string nameMistake(std::string_view text, size_t at) {
  if (trim(text).empty())
    return "the file is empty";
  at = std::min(at, text.size());
  std::string_view rest = text.substr(at);
  auto startsWithAny = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(
        words, [&](std::string_view word) { return rest.starts_with(word); });
  };
  if (startsWithAny({"}", "]"}) && trim(text.substr(0, at)).ends_with(','))
    return "remove the comma before the closing bracket";
  if (startsWithAny({"NaN", "Infinity"}))
    return "a number must be finite, not NaN or Infinity";
  if (startsWithAny({"True", "False", "None"}))
    return "write true, false or null, not True, False or None";
  if (startsWithAny({"'", "‘", "’", "“", "”"}))
    return "use straight double quotes";
  if (startsWithAny({"```"}))
    return "remove Markdown's ``` lines";
  if (startsWithAny({"\u00a0"}))
    return "replace the no-break space with a plain one";
  if (startsWithAny({"#"}))
    return "start a comment with //";
  return "";
}

/// The library's own builder looks through an ordered object for each new key,
/// and a plan's `parameters` can have tens of thousands.
class Builder final : public nlohmann::json_sax<Json> {
public:
  Builder(Json &root, const std::string &text, const std::string &source)
      : root(root), text(text), source(source) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t &) override {
    return add(value);
  }
  bool string(string_t &value) override { return add(std::move(value)); }
  bool binary(binary_t &value) override { return add(std::move(value)); }

  bool start_object(size_t) override { return start(Json::object()); }
  bool start_array(size_t) override { return start(Json::array()); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open.pop_back();
    return true;
  }

  bool key(string_t &name) override {
    if (!open.back().keys.insert(name).second)
      throw InputError(source + ": has the key " + show(name) +
                       " twice; keep one");
    open.back().value->get_ref<Json::object_t &>().emplace_back(name, nullptr);
    return true;
  }

  bool parse_error(size_t bytesRead, const std::string &,
                   const Json::exception &error) override {
    // Without the library's own error code, or the bytes that it read last.
    std::string why = error.what();
    why = why.substr(why.find("] ") + 2);
    why = why.substr(0, why.find("; last read"));
    if (std::string mistake = nameMistake(text, bytesRead - 1);
        !mistake.empty())
      why = why.substr(0, why.find(": ")) + ": " + mistake;
    throw InputError(source + ": is not JSON: " + why);
  }

private:
  Json &nextPlace() {
    if (open.empty())
      return root;
    Json &parent = *open.back().value;
    return parent.is_array() ? parent.emplace_back() : parent.back();
  }

  bool add(Json value) {
    nextPlace() = std::move(value);
    return true;
  }

  bool start(Json empty) {
    if (open.size() >= 64)
      throw InputError(source + ": is nested more than 64 levels deep");
    Json &place = nextPlace() = std::move(empty);
    open.push_back({&place, {}});
    return true;
  }

  struct Container {
    Json *value;
    std::set<std::string> keys;
  };

  Json &root;
  const std::string &text, &source;
  std::vector<Container> open;
};

} // namespace

Json parseJson(const std::string &text, const std::string &source) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw InputError(source + ": is UTF-16 text; save it as UTF-8");
  Json json;
  Builder builder(json, text, source);
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return json;
}

std::string show(const Json &value) {
  std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() > 60 ? text.substr(0, 57) + "..." : text;
}

} // namespace kerf
