#include "passes/planner/search/LeastCosts.h"

#include <algorithm>
#include <limits>

namespace kerf::planner {

static constexpr double kNone = std::numeric_limits<double>::infinity();

static void lower(double &least, double value) {
  least = std::min(least, value);
}

static void lower(LeastCosts::Bytes &least, const BlockCost &cost) {
  lower(least.saved, real(cost.savedBytes));
  lower(least.passed, real(cost.passedBytes));
  lower(least.savedLonger, real(cost.savedLongerBytes));
}

LeastCosts LeastCosts::operator*(double scale) const {
  LeastCosts costs = *this;
  for (Phase phase : kPhases) {
    costs.modelSeconds[phase] *= scale;
    costs.layerSeconds[phase] *= scale;
  }
  for (Bytes *bytes : {&costs.kept, &costs.replayed})
    *bytes = {bytes->saved * scale, bytes->passed * scale,
              bytes->savedLonger * scale};
  for (double *figure :
       {&costs.headSeconds, &costs.replaySeconds, &costs.temporaryBytes,
        &costs.otherBytes, &costs.messageBytes})
    *figure *= scale;
  return costs;
}

LeastCosts leastCostsOf(const Chain &chain, Recompute recompute,
                        bool defersWeights) {
  const Program &program = chain.program;
  const std::vector<Chain::Link> &kept = chain.links(Recompute::None,
                                                     defersWeights),
                                 &replayed =
                                     chain.links(recompute, defersWeights);
  LeastCosts costs;
  costs.layerSeconds.values.fill(kNone);
  costs.kept = costs.replayed = {kNone, kNone, kNone};
  costs.replaySeconds = costs.temporaryBytes = costs.messageBytes = kNone;
  for (size_t i = 0; i < kept.size(); ++i) {
    const BlockKind &kind = program.kinds[i];
    const BlockCost &plain = kept[i].cost, &again = replayed[i].cost;
    for (Phase phase : kPhases)
      costs.modelSeconds[phase] +=
          real(kind.count) * plain.prices[phase].seconds();

    if (const Boundary &after = chain.boundaries[i];
        kind.block + 1 < std::ssize(program.blocks))
      lower(costs.messageBytes,
            real(program.train
                     ? std::min(after.forwardBytes, after.backwardBytes)
                     : after.forwardBytes));
    if (!program.blocks[kind.block].isLayer) {
      costs.otherBytes = std::max(costs.otherBytes,
                                  real(plain.temporaryBytes + plain.savedBytes +
                                       plain.savedLongerBytes));
      continue;
    }
    for (Phase phase : kPhases)
      lower(costs.layerSeconds[phase], plain.prices[phase].seconds());
    lower(costs.replaySeconds,
          std::max(0.0, again.prices[Phase::Backward].seconds() -
                            plain.prices[Phase::Backward].seconds()));
    lower(costs.temporaryBytes,
          real(std::min(plain.temporaryBytes, again.temporaryBytes)));
    lower(costs.kept, plain);
    lower(costs.replayed, again);
  }
  for (auto block = program.blocks.rbegin(); !block->isLayer; ++block)
    costs.headSeconds += kept[block->kind].cost.seconds();
  if (costs.messageBytes == kNone)
    costs.messageBytes = 0;
  return costs;
}

} // namespace kerf::planner
