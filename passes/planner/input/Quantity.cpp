#include "passes/planner/input/Quantity.h"

#include "passes/planner/input/Words.h"

#include <array>
#include <charconv>
#include <cmath>
#include <map>

namespace kerf {

using Scales = std::map<std::string, double>;

static std::optional<double> lookUp(const Scales &scales,
                                    const std::string &name) {
  auto found = scales.find(name);
  return found == scales.end() ? std::nullopt : std::optional(found->second);
}

/// Removes a leading `G` or `Gi` from `name`, and returns what it stands for.
static double takePrefix(std::string &name) {
  size_t power = std::string_view("kmgtp").find(lowercase(name)[0]);
  if (power == std::string_view::npos)
    return 1;
  bool isBinary = lowercase(name)[1] == 'i';
  name.erase(0, isBinary ? 2 : 1);
  return std::pow(isBinary ? 1024 : 1000, power + 1);
}

static std::optional<double> scaleOf(std::string name, Unit unit) {
  if (name.empty())
    return 1;
  if (unit == Unit::Seconds)
    return lookUp({{"s", 1},
                   {"ms", 1e-3},
                   {"us", 1e-6},
                   {"µs", 1e-6},
                   {"μs", 1e-6},
                   {"ns", 1e-9}},
                  name);
  if (name.ends_with("/sec"))
    name.resize(name.size() - 2);
  // A rate's `b` is bits and its `B` bytes, so `gb/s` could be either.
  if (unit == Unit::BytesPerSecond && name.ends_with("b/s") &&
      name == lowercase(name))
    return std::nullopt;
  double prefix = takePrefix(name);
  std::optional<double> base;
  if (unit == Unit::Bytes)
    base =
        lookUp({{"", 1}, {"b", 1}, {"byte", 1}, {"bytes", 1}}, lowercase(name));
  else if (unit == Unit::FlopsPerSecond)
    base =
        lookUp({{"flop/s", 1}, {"flops", 1}, {"flops/s", 1}}, lowercase(name));
  else
    base = lookUp({{"B/s", 1},
                   {"Bps", 1},
                   {"Byte/s", 1},
                   {"Bytes/s", 1},
                   {"b/s", 0.125},
                   {"bps", 0.125},
                   {"bit/s", 0.125},
                   {"bits/s", 0.125}},
                  name);
  return base ? std::optional(prefix * *base) : std::nullopt;
}

std::optional<double> parseQuantity(std::string_view text, Unit unit) {
  std::string trimmed = trim(text);
  double value = 0;
  auto [rest, error] =
      std::from_chars(trimmed.data(), trimmed.data() + trimmed.size(), value);
  if (error != std::errc())
    return std::nullopt;
  std::string_view name = rest;
  // Data sheets put a no-break space before a unit.
  for (std::string_view space : {"\u00a0", "\u202f"})
    if (name.starts_with(space))
      name.remove_prefix(space.size());
  std::optional<double> scale = scaleOf(trim(name), unit);
  // The bound keeps sums of byte counts within 64 bits, and rules out NaN.
  double most = unit == Unit::Bytes ? 1e18 : 1e30;
  if (!scale || !(value >= 0 && value * *scale <= most))
    return std::nullopt;
  return value * *scale;
}

std::string describe(Unit unit) {
  switch (unit) {
  case Unit::Bytes:
    return "a size such as 80GB or 79.1 GiB";
  case Unit::BytesPerSecond:
    return "a rate such as 400Gb/s (bits) or 50GB/s (bytes)";
  case Unit::FlopsPerSecond:
    return "a rate such as 795 TFLOP/s";
  case Unit::Seconds:
    break;
  }
  return "a time such as 4 us";
}

std::string formatNumber(double value) {
  int decimals = value == 0 ? 0 : (value < 99.95) + (value < 9.995);
  std::array<char, 512> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(),
                                     value, std::chars_format::fixed, decimals)
                           .ptr};
}

std::string formatBytes(int64_t bytes) {
  if (bytes < 1024)
    return std::to_string(bytes) + " B";
  auto value = static_cast<double>(bytes) / 1024;
  for (const char *unit : {" KiB", " MiB", " GiB", " TiB"}) {
    if (value < 1024)
      return formatNumber(value) + unit;
    value /= 1024;
  }
  return formatNumber(value) + " PiB";
}

std::string formatSeconds(double seconds) {
  if (seconds >= 1 || seconds == 0)
    return formatNumber(seconds) + " s";
  if (seconds >= 1e-3)
    return formatNumber(seconds * 1e3) + " ms";
  return formatNumber(seconds * 1e6) + " us";
}

} // namespace kerf
