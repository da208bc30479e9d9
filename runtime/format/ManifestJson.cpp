#include "runtime/format/ManifestJson.h"

#include "runtime/format/Error.h"
#include "runtime/format/ManifestSchema.h"
#include "runtime/format/Nesting.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

using nlohmann::json;

namespace kerf::format {
namespace {

/// Reading recurses once for each level of nested loops.
constexpr int kMaxDepth = 200;

using Bytes = std::vector<uint8_t>;

template <typename T>
constexpr bool kIsOptional = false;
template <typename T>
constexpr bool kIsOptional<std::optional<T>> = true;

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

template <typename T>
json write(const T &value);

struct FieldWriter {
  json object = json::object();

  template <typename T>
  void operator()(const char *key, const T &member) {
    if constexpr (!kIsOptional<T>)
      object[key] = write(member);
    else if (member)
      object[key] = write(*member);
  }
  void operator()(const char *key, const auto &member, const auto &usual) {
    if (member != usual)
      (*this)(key, member);
  }
  void operator()(const char *key, const auto &list, schema::Empty) {
    if (!list.empty())
      (*this)(key, list);
  }
};

template <typename T>
json write(const T &value) {
  if constexpr (Plain<T>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return schema::names(value).at(static_cast<size_t>(value));
  } else if constexpr (std::is_same_v<T, Bytes>) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    std::string hex;
    for (uint8_t byte : value)
      hex += {kDigits[byte >> 4], kDigits[byte & 15]};
    return hex;
  } else if constexpr (std::ranges::range<T>) {
    json list = json::array();
    for (const auto &element : value)
      list.push_back(write(element));
    return list;
  } else if constexpr (std::is_same_v<T, Command>) {
    json object;
    object[schema::names(value).at(value.action.index())] = std::visit(
        [](const auto &action) { return write(action); }, value.action);
    return object;
  } else {
    FieldWriter field;
    schema::describe(const_cast<T &>(value), field);
    return std::move(field.object);
  }
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

/// A value, and the way to it from the root for messages.
struct Node {
  const json &value;
  const Node *parent = nullptr;
  /// Empty for an element of a list.
  std::string_view key = "manifest";
  size_t index = 0;

  Node child(const json &child, std::string_view key, size_t index = 0) const {
    return {child, this, key, index};
  }
  std::string path() const {
    if (!parent)
      return std::string(key);
    return parent->path() + (key.empty() ? "[" + std::to_string(index) + "]"
                                         : "." + std::string(key));
  }
  void expect(bool holds, std::string_view what) const {
    if (!holds)
      throw InputError(path() + " should be " + std::string(what));
  }
  [[noreturn]] void refuse(const char *what, const std::string &key) const {
    throw InputError(path() + " " + what + " '" + key + "'");
  }
};

size_t findName(const Node &node, const schema::Names &names,
                std::string_view name) {
  auto found = std::ranges::find(names, name);
  if (found == names.end())
    node.refuse("has the unknown kind", std::string(name));
  return found - names.begin();
}

template <typename T>
void read(const Node &node, T &target);

struct FieldReader {
  const Node &node;
  schema::Names known;

  template <typename T>
  void operator()(const char *key, T &member) {
    known.emplace_back(key);
    auto found = node.value.find(key);
    if constexpr (kIsOptional<T>) {
      if (found != node.value.end())
        read(node.child(*found, key), member.emplace());
    } else {
      if (found == node.value.end())
        node.refuse("lacks the key", key);
      read(node.child(*found, key), member);
    }
  }
  void operator()(const char *key, auto &member, const auto &usual) {
    member = usual;
    if (node.value.contains(key))
      (*this)(key, member);
  }
  void operator()(const char *key, auto &list, schema::Empty) {
    if (node.value.contains(key))
      (*this)(key, list);
  }

  void refuseOtherKeys() const {
    for (auto item = node.value.begin(); item != node.value.end(); ++item)
      if (std::ranges::find(known, item.key()) == known.end())
        node.refuse("has the unknown key", item.key());
  }
};

template <size_t I = 0>
void readAction(const Node &node, size_t index, Command &command) {
  if constexpr (I < std::variant_size_v<decltype(command.action)>) {
    if (index == I)
      read(node, command.action.emplace<I>());
    else
      readAction<I + 1>(node, index, command);
  }
}

template <typename T>
void read(const Node &node, T &target) {
  const json &value = node.value;
  if constexpr (Plain<T>) {
    if constexpr (std::is_same_v<T, bool>)
      node.expect(value.is_boolean(), "true or false");
    else if constexpr (std::is_integral_v<T>)
      node.expect(value.is_number_integer(), "an integer");
    else if constexpr (std::is_floating_point_v<T>)
      node.expect(value.is_number() && std::abs(value.get<double>()) <=
                                           std::numeric_limits<T>::max(),
                  "a number that is not too large");
    else
      node.expect(value.is_string(), "a string");
    value.get_to(target);
  } else if constexpr (std::is_enum_v<T>) {
    std::string name;
    read(node, name);
    target = static_cast<T>(findName(node, schema::names(target), name));
  } else if constexpr (std::is_same_v<T, Bytes>) {
    std::string hex;
    read(node, hex);
    for (size_t i = 0; i < hex.size(); i += 2) {
      const char *end = hex.data() + i + 2;
      node.expect(
          std::from_chars(&hex[i], end, target.emplace_back(), 16).ptr == end,
          "pairs of hexadecimal digits");
    }
  } else if constexpr (std::ranges::range<T>) {
    node.expect(value.is_array(), "a list");
    if constexpr (requires { target.resize(0); })
      target.resize(value.size());
    node.expect(value.size() == target.size(), "a list of another length");
    for (size_t i = 0; i < target.size(); ++i)
      read(node.child(value[i], "", i), target[i]);
  } else if constexpr (std::is_same_v<T, Command>) {
    node.expect(value.is_object() && value.size() == 1,
                "an object with one key");
    const std::string &key = value.begin().key();
    readAction(node.child(value.front(), key),
               findName(node, schema::names(target), key), target);
  } else {
    node.expect(value.is_object(), "an object");
    FieldReader field{node, {}};
    schema::describe(target, field);
    field.refuseOtherKeys();
  }
}

} // namespace

std::string printManifest(const Manifest &manifest) {
  return write(manifest).dump();
}

Manifest parseManifest(std::string_view text) {
  if (nestsDeeperThan(text, kMaxDepth))
    throw InputError("the manifest is nested too deeply");
  json root = json::parse(text, nullptr, false);
  if (root.is_discarded())
    throw InputError("the manifest is not valid JSON");
  Manifest manifest;
  read(Node{root}, manifest);
  return manifest;
}

} // namespace kerf::format
