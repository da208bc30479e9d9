// A step's time on the busiest device, by cause. The terms sum to the step, and
// those of a group to the plan's compute, communication or bubble.

#ifndef KERF_COMPILER_REPORT_TERMS_H
#define KERF_COMPILER_REPORT_TERMS_H

#include "passes/planner/Plan.h"

namespace kerf::report {

class Replay;

enum class Term : uint8_t {
  /// One forward and backward pass, if all devices shared that work evenly.
  Kernels,
  UnevenStages,
  IdleDevices,
  Recomputation,
  Optimizer,
  // Collectives within blocks, by the axis that they cross.
  Tensor,
  Context,
  Experts,
  Replicas,
  /// What ZeRO moves for each micro-batch.
  Zero,
  Gradients,
  Messages,
  Bubble,
};

struct TermName {
  Term term;
  const char *key, *group, *words;
};
inline constexpr auto kTermNames = std::to_array<TermName>({
    {Term::Kernels, "kernels", "compute", "kernels"},
    {Term::UnevenStages, "uneven_stages", "compute", "uneven stages"},
    {Term::IdleDevices, "idle_devices", "compute", "idle devices"},
    {Term::Recomputation, "recomputation", "compute", "recomputation"},
    {Term::Optimizer, "optimizer", "compute", "the optimizer"},
    {Term::Tensor, "tp", "communication", "tp collectives"},
    {Term::Context, "cp", "communication", "cp collectives"},
    {Term::Experts, "ep", "communication", "ep collectives"},
    {Term::Replicas, "dp", "communication", "dp collectives"},
    {Term::Zero, "zero", "communication", "ZeRO's traffic"},
    {Term::Gradients, "gradients", "communication", "reducing gradients"},
    {Term::Messages, "messages", "communication", "pipeline messages"},
    {Term::Bubble, "bubble", "bubble", "the bubble"},
});

struct Terms {
  std::array<double, kTermNames.size()> seconds = {};

  double &operator[](Term term) { return seconds[static_cast<size_t>(term)]; }
  double operator[](Term term) const {
    return seconds[static_cast<size_t>(term)];
  }
};

struct ExplainedPlan {
  planner::Plan plan;
  Terms terms;
};

Terms termsOf(const Replay &replay);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_TERMS_H
