#include "compiler/import/ModelText.h"

#include "passes/planner/input/JsonObject.h"
#include "runtime/format/Error.h"

namespace kerf::import {

static constexpr size_t kMostBrackets = 256;

std::string readModelText(const std::string &path) {
  constexpr std::string_view kOpening = "([{<", kClosing = ")]}>";
  std::string text = readTextFile(path), expected;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string_view pair = std::string_view(text).substr(i, 2);
    if (pair == "//") {
      i = std::min(text.find('\n', i), text.size());
    } else if (pair == "->") {
      ++i;
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i)
        i += text[i] == '\\';
    } else if (expected.ends_with(text[i])) {
      expected.pop_back();
    } else if (size_t kind = kOpening.find(text[i]); kind < kOpening.size()) {
      expected += kClosing[kind];
    }
    if (expected.size() > kMostBrackets) {
      text.resize(i);
      throw InputError(path + ":" +
                       std::to_string(std::ranges::count(text, '\n') + 1) +
                       ": brackets nest more than " +
                       std::to_string(kMostBrackets) + " deep");
    }
  }
  return text;
}

} // namespace kerf::import
