// What a page shows of one plan's inside: its blocks, timeline and memory. Each
// function's data is read by the script in page/ that has its name.

#ifndef KERF_COMPILER_REPORT_PAGEDETAILS_H
#define KERF_COMPILER_REPORT_PAGEDETAILS_H

#include "compiler/report/Replay.h"
#include "passes/planner/input/JsonObject.h"

namespace kerf::report {

/// Keeps one copy of each value, for others to name by its index.
class Pool {
public:
  size_t add(const Json &value);
  /// An array, as text.
  std::string text() const { return "[" + joinWords(values, ",") + "]"; }
  size_t bytes() const { return length; }

private:
  std::map<std::string, size_t> indices;
  Words values;
  size_t length = 0;
};

/// JSON that can stand inside a script element, whatever its strings hold.
std::string toPageText(const Json &json);
/// With five significant digits.
double brief(double value);
Json memoryData(const planner::Memory &memory);

Json blocksData(const Replay &replay, const Words &parameterNames, Pool &pool);
Json timelineData(const Replay &replay, Pool &pool);
Json memoryData(const Replay &replay);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_PAGEDETAILS_H
