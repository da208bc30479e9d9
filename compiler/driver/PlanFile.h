// Reads a plan back. A plan file holds the request and the layout, not each
// op's strategy: the search is deterministic, and finds those again.

#ifndef KERF_COMPILER_DRIVER_PLANFILE_H
#define KERF_COMPILER_DRIVER_PLANFILE_H

#include "compiler/driver/Request.h"
#include "compiler/report/Weights.h"
#include "passes/planner/input/JsonObject.h"

namespace kerf::driver {

struct PlanFile {
  std::string path;
  /// For the model of the flags, with the layout pinned.
  Request request;
  /// Of the model that the plan was made for.
  std::map<std::string, Shape> shapes;
};

// A plan's `request` and `layout`.
Workload readWorkload(JsonObject fields);
planner::Pins readLayout(const JsonObject &fields);

/// Throws `InputError` if the file is malformed, or a flag contradicts it.
PlanFile readPlanFile(const std::string &path, const Flags &flags);

/// Throws `InputError` unless the plan was made for a model with these weights.
void checkWeights(const PlanFile &file,
                  const std::vector<report::Weight> &weights);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_PLANFILE_H
