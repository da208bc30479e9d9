// Numbers with units, as people write and read them.

#ifndef KERF_PASSES_PLANNER_INPUT_QUANTITY_H
#define KERF_PASSES_PLANNER_INPUT_QUANTITY_H

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kerf {

enum class Unit : uint8_t { Bytes, BytesPerSecond, FlopsPerSecond, Seconds };

/// The least size or rate: a bare `400` is a forgotten unit, not 400 bytes a
/// second.
inline constexpr double kLeastMagnitude = 1e4;

/// Reads `80GB`, `80 GiB`, `80Gi`, `400Gb/s`, `50 GB/s`, `989 TFLOP/s` or `4
/// us`. A bare number is in `unit` itself.
std::optional<double> parseQuantity(std::string_view text, Unit unit);

/// `a size such as 80GB or 79.1 GiB`, for errors.
std::string describe(Unit unit);

/// With three significant digits, or all of those before the point.
std::string formatNumber(double value);
/// `1.50 GiB`
std::string formatBytes(int64_t bytes);
/// `12.3 ms`
std::string formatSeconds(double seconds);

} // namespace kerf

#endif // KERF_PASSES_PLANNER_INPUT_QUANTITY_H
