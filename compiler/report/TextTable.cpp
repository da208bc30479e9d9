#include "compiler/report/TextTable.h"

#include "passes/planner/input/Quantity.h"

#include <charconv>
#include <cmath>
#include <utility>

namespace kerf::report {

std::string formatTable(const std::vector<Words> &rows,
                        std::string_view alignment, std::string_view indent) {
  std::vector<size_t> widths(alignment.size());
  for (const Words &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  std::string text;
  for (const Words &row : rows) {
    text += indent;
    for (size_t column = 0; column < row.size(); ++column) {
      std::string padding(widths[column] - row[column].size(), ' ');
      text += alignment[column] == '>' ? padding + row[column]
                                       : row[column] + padding;
      text += "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string formatPercent(double part, double whole) {
  int64_t tenths =
      whole > 0 ? std::llround(1000 * std::max(part, 0.0) / whole) : 0;
  if (tenths == 0 || tenths >= 100)
    return std::to_string((tenths + 5) / 10) + "%";
  return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10) + "%";
}

std::string formatCount(int64_t count) {
  std::string text = std::to_string(count);
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3)
    text.insert(at, ",");
  return text;
}

std::string formatAmount(double amount) {
  if ((amount >= 100 || amount == std::floor(amount)) && amount < 1e18)
    return formatCount(std::llround(amount));
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(),
                                     amount, std::chars_format::general, 3)
                           .ptr};
}

std::string formatDuration(double seconds) {
  for (auto [unit, name] :
       {std::pair{86400.0, " days"}, {3600.0, " hours"}, {60.0, " minutes"}})
    if (seconds >= unit)
      return (seconds < 1000 * unit ? formatNumber
                                    : formatAmount)(seconds / unit) +
             name;
  return formatSeconds(seconds);
}

std::string wrap(const std::string &text, std::string_view indent) {
  constexpr size_t kWidth = 100;
  std::string lines, line;
  for (const std::string &word : split(text, ' ')) {
    if (!line.empty() && line.size() + 1 + word.size() > kWidth)
      lines += std::exchange(line, "") + '\n';
    line.append(line.empty() ? indent : " ").append(word);
  }
  return lines + line + '\n';
}

} // namespace kerf::report
