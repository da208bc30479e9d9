// Bounds a JSON text's depth before it is parsed. A tree takes a hundred bytes
// for each `[`, and readers recurse over it.

#ifndef KERF_RUNTIME_FORMAT_NESTING_H
#define KERF_RUNTIME_FORMAT_NESTING_H

#include <string_view>

namespace kerf::format {

inline bool nestsDeeperThan(std::string_view json, int limit) {
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < json.size() && depth >= 0 && depth <= limit; ++i) {
    char letter = json[i];
    if (letter == '"')
      inString = !inString;
    else if (inString)
      i += letter == '\\';
    else
      depth +=
          (letter == '[' || letter == '{') - (letter == ']' || letter == '}');
  }
  return depth > limit;
}

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_NESTING_H
