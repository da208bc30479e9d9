// A plan in the words of another framework.

#ifndef KERF_COMPILER_EXPORT_TARGETS_H
#define KERF_COMPILER_EXPORT_TARGETS_H

#include "compiler/Workload.h"
#include "compiler/report/Weights.h"
#include "passes/planner/cost/Cluster.h"
#include "passes/planner/cost/Framework.h"
#include "passes/planner/cost/Traits.h"
#include "passes/planner/input/JsonObject.h"

namespace kerf::exporter {

/// What a plan file says.
struct SavedPlan {
  std::string modelName;
  Workload workload;
  planner::Cluster cluster;
  planner::Layout layout;
  planner::Traits traits;
  std::vector<report::Weight> weights;
  bool fits = true;
};

/// Each is also the name of a framework, whose rules say which layouts it has.
Words targetNames();

/// What the target has against the model or the mode, which no layout mends.
std::optional<std::string> whyNeverRuns(const std::string &target,
                                        const SavedPlan &plan);

/// An object with the target's settings as data, the same as `text` in its own
/// language, and `notes` on what it leaves to the user. `habits` are those that
/// the settings are to bring about. The layout must meet the target's rules.
Json exportPlan(const std::string &target, const SavedPlan &plan,
                const planner::Framework &habits);

} // namespace kerf::exporter

#endif // KERF_COMPILER_EXPORT_TARGETS_H
