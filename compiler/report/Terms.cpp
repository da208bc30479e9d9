#include "compiler/report/Terms.h"

#include "compiler/report/Replay.h"

#include <algorithm>

namespace kerf::report {

using namespace planner;

static Price priceOf(const Chain::Link &link) {
  Price price;
  for (Phase phase : kPhases)
    price += link.cost.prices[phase];
  return price;
}

static Term termOf(const std::string &key) {
  return std::ranges::find(kTermNames, key, &TermName::key)->term;
}

/// How a block's communication is shared among the axes. What kernels hide is
/// settled for the whole block, so its steps give only the proportions.
static Terms sharesOf(const Trace &trace, const Layout &layout) {
  Terms shares;
  double total = 0;
  for (const Trace::Step &step : trace.steps) {
    double seconds = step.price.communicationSeconds;
    shares[step.move ? termOf(keyOf(step.move->axes, layout)) : Term::Tensor] +=
        seconds;
    total += seconds;
  }
  // Then it has only what it takes to reshard its arguments.
  if (total == 0)
    total = shares[layout.tp > 1   ? Term::Tensor
                   : layout.cp > 1 ? Term::Context
                                   : Term::Replicas] = 1;
  for (double &share : shares.seconds)
    share /= total;
  return shares;
}

/// What the blocks alone say of the terms, before they are held to the totals.
static Terms blockTermsOf(const Replay &replay, int64_t stage) {
  const Layout &layout = replay.plan.layout;
  Terms terms;
  std::map<std::pair<int, Recompute>, Terms> known;
  double ownSeconds = 0, meanSeconds = 0;
  for (size_t block = 0; block < replay.places.size(); ++block) {
    auto [part, recompute] = replay.places[block];
    double once =
        priceOf(replay.linkOf(block, Recompute::None)).computeSeconds *
        real(replay.plan.microBatches);
    meanSeconds += once / real(layout.pp);
    if (replay.pipeline.stageOf(part) != stage)
      continue;
    Price price = priceOf(replay.linkOf(block)) * replay.plan.microBatches;
    ownSeconds += once;
    terms[Term::Recomputation] += price.computeSeconds - once;
    if (price.communicationSeconds == 0)
      continue;
    auto [shares, isNew] =
        known.try_emplace({replay.program.blocks[block].routine, recompute});
    if (isNew)
      shares->second = sharesOf(replay.traceOf(block), layout);
    for (const TermName &name : kTermNames)
      terms[name.term] +=
          shares->second[name.term] * price.communicationSeconds;
  }
  meanSeconds = std::min(meanSeconds, ownSeconds);
  terms[Term::UnevenStages] = ownSeconds - meanSeconds;
  terms[Term::IdleDevices] =
      meanSeconds * real(layout.idle) / real(replay.cluster.devices);
  terms[Term::Kernels] = meanSeconds - terms[Term::IdleDevices];
  return terms;
}

/// Makes `group` sum to `seconds`, in its proportions.
static void scale(Terms &terms, std::initializer_list<Term> group,
                  double seconds) {
  double sum = 0;
  for (Term term : group)
    sum += terms[term] = std::max(terms[term], 0.0);
  for (Term term : group)
    terms[term] *= sum > 0 ? seconds / sum : 0;
}

Terms termsOf(const Replay &replay) {
  using enum Term;
  const Plan &plan = replay.plan;
  const StageCost &busiest = plan.busiest();
  int64_t index = &busiest - plan.stages.data();
  const StageSplit &stage = replay.stages[index];

  Terms terms = blockTermsOf(replay, index);
  if (plan.layout.zero >= 2)
    terms[Zero] =
        std::max(0.0, stage.passes.communicationSeconds - terms[Tensor] -
                          terms[Context] - terms[Experts] - terms[Replicas]);
  scale(terms, {Tensor, Context, Experts, Replicas, Zero},
        stage.passes.communicationSeconds);
  // Without an optimizer, only the loss is summed after the last pass.
  terms[plan.layout.dp * plan.layout.cp > 1 && !replay.program.train
            ? Replicas
            : Gradients] += stage.gradientSeconds;
  terms[Messages] = stage.messageSeconds;
  // The kernels that add up ZeRO's scattered gradients count as the
  // optimizer's.
  terms[Optimizer] = busiest.computeSeconds - terms[Kernels] -
                     terms[UnevenStages] - terms[IdleDevices] -
                     terms[Recomputation];
  for (double &seconds : terms.seconds)
    if (seconds < 1e-9 * plan.stepSeconds)
      seconds = 0;

  scale(terms, {Kernels, UnevenStages, IdleDevices, Recomputation, Optimizer},
        busiest.computeSeconds);
  scale(terms, {Tensor, Context, Experts, Replicas, Zero, Gradients, Messages},
        busiest.communicationSeconds);
  terms[Bubble] = plan.bubbleSeconds();
  return terms;
}

} // namespace kerf::report
