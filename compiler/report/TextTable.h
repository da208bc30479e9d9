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
/// `1,204`, or `0.0375`: an amount that may be of any size.
std::string formatAmount(double amount);
/// `12.5 days`, or what suits a shorter time.
std::string formatDuration(double seconds);

/// In lines that fit a terminal, each of which starts with `indent`.
std::string wrap(const std::string &text, std::string_view indent = "  ");

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_TEXTTABLE_H
