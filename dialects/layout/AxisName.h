// The name of a mesh axis, in one word: the planner copies and compares
// millions.

#ifndef KERF_DIALECTS_LAYOUT_AXISNAME_H
#define KERF_DIALECTS_LAYOUT_AXISNAME_H

#include <compare>
#include <cstdint>
#include <string>

namespace kerf {

class AxisName {
public:
  static constexpr size_t kLongest = 8;

  constexpr AxisName() = default;
  /// `name` has at most `kLongest` characters.
  constexpr AxisName(const char *name) {
    for (size_t i = 0; i < kLongest; ++i)
      bytes = bytes << 8 | static_cast<unsigned char>(*name ? *name++ : 0);
  }

  std::string str() const {
    std::string name;
    for (uint64_t rest = bytes; rest != 0; rest <<= 8)
      name += static_cast<char>(rest >> 56);
    return name;
  }
  uint64_t hash() const { return bytes; }

  auto operator<=>(const AxisName &) const = default;

private:
  /// The first character is the most significant, so names sort as text does.
  uint64_t bytes = 0;
};

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_AXISNAME_H
