// `--report`: one web page that needs nothing beside it. This side gathers the
// data, and the files in page/ draw it.

#ifndef KERF_COMPILER_REPORT_PAGE_H
#define KERF_COMPILER_REPORT_PAGE_H

#include "compiler/report/Sweep.h"
#include "passes/planner/Program.h"

#include <functional>

namespace kerf::report {

struct ModelParts {
  std::function<const planner::Program &(int64_t ep)> programOf;
  /// In the order of a program's parameters.
  std::vector<std::string> parameterNames;
};

/// The layouts that a plan is shown among.
struct Survey {
  /// False for an estimate.
  bool wasSearched = true;
  bool hasPins = false;
  /// The best that fits for each mesh and micro-batch size, fastest first.
  std::vector<planner::Plan> fastest;
  /// Whether those are all that fit, and whether the search for them ended in
  /// time.
  bool isWhole = false, isComplete = true;
  /// Of all that were priced, with variants of those that save memory.
  std::vector<planner::Plan> front;
  std::optional<planner::Plan> withTwiceTheMemory;
};

std::string toPage(const PlanReport &report, const Survey &survey,
                   const ModelParts &model);
std::string toPage(const Sweep &sweep, const ModelParts &model);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_PAGE_H
