// Columns of text, lined up for a terminal.

#ifndef KERF_COMPILER_REPORT_TEXTTABLE_H
#define KERF_COMPILER_REPORT_TEXTTABLE_H

#include "passes/planner/input/Words.h"

namespace kerf::report {

/// `alignment` has `<` or `>` for each column. Every line starts with `indent`.
std::string formatTable(const std::vector<Words> &rows,
                        std::string_view alignment,
                        std::string_view indent = "  ");

/// `12%`, or `0.4%`.
std::string formatPercent(double part, double whole);
/// `8,030,261,248`
std::string formatCount(int64_t count);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_TEXTTABLE_H
