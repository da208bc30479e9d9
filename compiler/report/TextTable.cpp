#include "compiler/report/TextTable.h"

#include <cmath>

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

} // namespace kerf::report
