#ifndef KERF_RUNTIME_NUMBERTEXT_H
#define KERF_RUNTIME_NUMBERTEXT_H

#include <array>
#include <charconv>
#include <string>

namespace kerf::runtime {

/// The shortest text that reads back as `number`.
template <typename Number>
  requires std::is_arithmetic_v<Number>
std::string toText(Number number) {
  std::array<char, 32> text = {};
  std::to_chars(text.begin(), text.end(), number);
  return text.data();
}

} // namespace kerf::runtime

#endif // KERF_RUNTIME_NUMBERTEXT_H
