// One model on clusters of several sizes.

#ifndef KERF_COMPILER_REPORT_SWEEP_H
#define KERF_COMPILER_REPORT_SWEEP_H

#include "compiler/report/PlanReport.h"

namespace kerf::report {

struct Sweep {
  /// The best plan for each size, or the closest, from the smallest size up.
  std::vector<PlanReport> sizes;
  /// The sizes that can have no layout with the pins, and why.
  std::map<int64_t, std::string> refusals;

  /// Null if none fits.
  const PlanReport *smallest() const;
  /// For a size that fits: its speed over the smallest's, and the same for each
  /// device.
  double speedupOf(const PlanReport &size) const;
  double efficiencyOf(const PlanReport &size) const;
  /// The smallest that fits, and how far it pays to grow.
  std::string verdict() const;
};

nlohmann::ordered_json toJson(const Sweep &sweep);
/// With a plot.
std::string toTable(const Sweep &sweep);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_SWEEP_H
