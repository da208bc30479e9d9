#include "compiler/driver/Console.h"

#include "passes/planner/input/JsonObject.h"
#include "runtime/format/Error.h"
#include "runtime/format/PendingFile.h"

#include <nlohmann/json.hpp>

#include <cstring>
#include <iostream>

namespace kerf::driver {

void print(const std::string &text) {
  if (!(std::cout << text << std::flush))
    throw Failure(std::string("cannot write to standard output: ") +
                  std::strerror(errno));
}

static void printLine(const std::string &kind, const std::string &message) {
  std::cerr << kind + ": " + joinWords(split(message, '\n'), " ") + "\n";
}

void printNote(const std::string &message) { printLine("note", message); }
void printError(const std::string &message) { printLine("error", message); }

void writeTextFile(const std::string &path, const std::string &text) {
  format::PendingFile file(path);
  file.write(0, std::as_bytes(std::span(text)));
  file.commit();
}

static std::string layOut(const Json &json, size_t depth) {
  // A file's name, which a plan records, need not be UTF-8.
  if (depth == 2 || !json.is_structured() || json.empty())
    return json.dump(-1, ' ', /*ensure_ascii=*/false,
                     Json::error_handler_t::replace);
  std::string indent(2 * depth, ' ');
  Words lines;
  for (const auto &[key, value] : json.items())
    lines.push_back(indent + "  " +
                    (json.is_object() ? layOut(key, depth) + ": " : "") +
                    layOut(value, depth + 1));
  std::string body = "\n" + joinWords(lines, ",\n") + "\n" + indent;
  return json.is_object() ? "{" + body + "}" : "[" + body + "]";
}

std::string toText(const Json &json) { return layOut(json, 0) + "\n"; }

} // namespace kerf::driver
