#include "compiler/export/Syntax.h"

#include <nlohmann/json.hpp>

namespace kerf::exporter {

std::string quoteForShell(const std::string &word) {
  auto isPlain = [](unsigned char letter) {
    return std::isalnum(letter) ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(letter)) !=
               std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, isPlain))
    return word;
  std::string quoted = "'";
  for (char letter : word)
    quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

std::string toShellArray(const std::string &name, const Words &arguments) {
  std::string text = name + "=(";
  for (const std::string &word : arguments)
    text += (word.starts_with("--") ? "\n  " : " ") + quoteForShell(word);
  return text + "\n)\n";
}

/// JSON's numbers, strings and lists of them are Python's too.
static std::string toPython(const Json &value) {
  if (value.is_boolean())
    return value.get<bool>() ? "True" : "False";
  return value.dump();
}

std::string toPythonAssignments(const std::string &prefix,
                                const Json &sections) {
  std::string text;
  for (const auto &[name, section] : sections.items())
    for (const auto &[key, value] : section.items())
      text += std::format("{}{}.{} = {}\n", prefix, name, key, toPython(value));
  return text;
}

std::string toYaml(const Json &sections) {
  std::string text;
  for (const auto &[name, section] : sections.items()) {
    text += name + ":\n";
    for (const auto &[key, value] : section.items())
      text += "  " + key + ": " + value.dump() + "\n";
  }
  return text;
}

} // namespace kerf::exporter
