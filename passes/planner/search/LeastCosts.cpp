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

void LeastCosts::lowerTo(const LeastCosts &other) {
  // The bounds count a micro-batch's way from its start to the end of a phase.
  double mine = 0, theirs = 0, before = 0;
  for (Phase phase : kPhases) {
    mine += modelSeconds[phase];
    theirs += other.modelSeconds[phase];
    modelSeconds[phase] = std::min(mine, theirs) - before;
    before = std::min(mine, theirs);
    lower(layerSeconds[phase], other.layerSeconds[phase]);
  }
  for (auto bytes : {&LeastCosts::kept, &LeastCosts::replayed})
    for (auto part : {&Bytes::saved, &Bytes::passed, &Bytes::savedLonger})
      lower(this->*bytes.*part, other.*bytes.*part);
  for (auto figure : {&LeastCosts::headSeconds, &LeastCosts::replaySeconds,
                      &LeastCosts::temporaryBytes, &LeastCosts::otherBytes})
    lower(this->*figure, other.*figure);
}

LeastCosts leastCostsOf(const Chain &chain, Recompute recompute,
                        bool defersWeights, bool countsCommunication) {
  const Program &program = chain.program;
  const std::vector<Chain::Link> &kept = chain.links(Recompute::None,
                                                     defersWeights),
                                 &replayed =
                                     chain.links(recompute, defersWeights);
  auto secondsOf = [&](const BlockCost &cost, Phase phase) {
    return countsCommunication ? cost.prices[phase].seconds()
                               : cost.prices[phase].computeSeconds;
  };
  LeastCosts costs;
  costs.layerSeconds.values.fill(kNone);
  costs.kept = costs.replayed = {kNone, kNone, kNone};
  costs.replaySeconds = costs.temporaryBytes = costs.messageBytes = kNone;
  for (size_t i = 0; i < kept.size(); ++i) {
    const BlockKind &kind = program.kinds[i];
    const BlockCost &plain = kept[i].cost, &again = replayed[i].cost;
    // A forward pass that saves less may have less to copy.
    auto leastOf = [&](Phase phase) {
      return std::min(secondsOf(plain, phase), secondsOf(again, phase));
    };
    for (Phase phase : kPhases)
      costs.modelSeconds[phase] += real(kind.count) * leastOf(phase);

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
      lower(costs.layerSeconds[phase], leastOf(phase));
    lower(costs.replaySeconds,
          std::max(0.0, secondsOf(again, Phase::Backward) -
                            secondsOf(plain, Phase::Backward)));
    lower(costs.temporaryBytes,
          real(std::min(plain.temporaryBytes, again.temporaryBytes)));
    lower(costs.kept, plain);
    lower(costs.replayed, again);
  }
  for (auto block = program.blocks.rbegin(); !block->isLayer; ++block)
    for (Phase phase : kPhases)
      costs.headSeconds += secondsOf(kept[block->kind].cost, phase);
  if (costs.messageBytes == kNone)
    costs.messageBytes = 0;
  return costs;
}

} // namespace kerf::planner
