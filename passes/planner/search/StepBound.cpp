#include "passes/planner/search/StepBound.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kerf::planner {

using enum Phase;

static constexpr double kNever = std::numeric_limits<double>::infinity();

static double sumOf(const ByPhase<double> &seconds) {
  return seconds[Forward] + seconds[Backward] + seconds[Weights];
}

/// The greatest number from `low` to `high` that passes, given that `low` does
/// and that all up to the answer do.
template <typename Test>
static int64_t greatestThat(int64_t low, int64_t high, Test passes) {
  while (low < high)
    if (int64_t middle = (low + high + 1) / 2; passes(middle))
      low = middle;
    else
      high = middle - 1;
  return low;
}

double blockingShare(const Pipeline &pipeline, Phase phase) {
  if (!pipeline.overlaps)
    return 1;
  if (pipeline.flowsOneWay() || pipeline.chunks > 1 ||
      (pipeline.lastPhase() == Weights && phase == Forward))
    return 0;
  // The others are on a micro-batch's round trip, but for the second one that
  // the last stage takes in, and one gradient as the weights phases begin.
  return phase == pipeline.lastPhase() ? 1
                                       : 1 - 1 / real(pipeline.microBatches);
}

StepBound::StepBound(const Problem &problem)
    : problem(problem), costs(problem.costs),
      m(real(problem.pipeline.microBatches)),
      stages(real(problem.pipeline.stages)),
      defers(problem.pipeline.lastPhase() == Weights) {
  const Pipeline &pipeline = problem.pipeline;
  const LeastState::Figures &stage = problem.state.stage,
                            &layer = problem.state.layer;
  const Framework::Overlap &overlap = problem.program.framework.overlap;
  double slowdown = overlap.buckets ? problem.device.overlapSlowdown : 1;
  hopSeconds =
      problem.messageSeconds * (overlap.activations && pipeline.chunks > 1
                                    ? problem.device.overlapSlowdown
                                    : 1);
  auto waitOf = [&](Phase phase) {
    return hopSeconds * std::max(blockingShare(pipeline, phase),
                                 problem.device.overlapSlowdown);
  };
  forwardWaitSeconds = waitOf(Forward);
  backwardWaitSeconds = pipeline.train ? waitOf(Backward) : 0;
  layerSeconds =
      std::max(problem.micro.layerSeconds, sumOf(costs.layerSeconds));

  // ZeRO's traffic slows the kernels that hide it, and at the ends of a part
  // nothing does.
  double plain = std::max(problem.micro.seconds, sumOf(costs.modelSeconds)) /
                 stages,
         traffic = stage.gather + stage.scatter,
         atEnds = real(std::max<int64_t>(pipeline.parts() - 2, 0)) / stages *
                  (layer.gather + layer.scatter);
  workSeconds =
      std::max(plain + atEnds + slowdown * std::max(0.0, traffic - atEnds),
               traffic) +
      stage.scatterCompute;
  zeroSeconds =
      slowdown * (layer.gather + layer.scatter) + layer.scatterCompute;

  // Only the last phase of the last micro-batch can hide the gradients'
  // reduction.
  double hiding = workSeconds - costs.modelSeconds[Forward] / stages +
                  (defers ? -costs.modelSeconds[Backward]
                          : real(problem.layers) * costs.replaySeconds) /
                      stages;
  auto tailAfter = [&](const LeastState::Figures &figures,
                       double hidingSeconds) {
    return std::max(
        figures.update + slowdown * (figures.reduce + figures.publish),
        std::max(slowdown * figures.reduce, figures.reduce - hidingSeconds) +
            (overlap.weights ? 0 : figures.publish));
  };
  tailSeconds = tailAfter(stage, hiding);
  layerTailSeconds = tailAfter(layer, kNever);

  // Every stage runs a layer, and a single one has all else too.
  roomBytes = real(problem.memoryBytes - problem.device.reservedBytes) -
              layer.transitBytes - costs.temporaryBytes;
  if (stage.bytes > roomBytes)
    roomBytes = -1;
  else if (pipeline.stages == 1)
    roomBytes -= stage.bytes - real(problem.layers) * layer.bytes +
                 (problem.layers > 1 ? layer.transitBytes : 0) +
                 std::max(0.0, costs.otherBytes - costs.temporaryBytes);
}

/// The average stage waits for half of the others to pass a micro-batch on, and
/// then for a message before each pass.
double StepBound::busySeconds(double replayedLayers) const {
  const Pipeline &pipeline = problem.pipeline;
  double waits = real(pipeline.parts() - 1) *
                 (forwardWaitSeconds + backwardWaitSeconds),
         ahead = (stages - 1) / 2;
  return m * (workSeconds +
              (waits + replayedLayers * costs.replaySeconds) / stages) +
         ahead * costs.layerSeconds[Forward] +
         std::max(0.0, ahead - 1) * hopSeconds;
}

//===----------------------------------------------------------------------===//
// A given cut
//===----------------------------------------------------------------------===//

double StepBound::seconds(const Outline &outline) const {
  const std::vector<int64_t> &inFlight = outline.keptInFlight;
  auto bytesOf = [](const LeastCosts::Bytes &bytes) {
    return bytes.saved + bytes.passed + bytes.savedLonger;
  };
  auto fits = [&](int64_t kept) {
    return real(outline.fullestLayers) * problem.state.layer.bytes +
               real(inFlight[kept]) * bytesOf(costs.kept) +
               real(inFlight.back() - inFlight[kept]) *
                   std::min(bytesOf(costs.kept), bytesOf(costs.replayed)) <=
           roomBytes;
  };
  int64_t all = std::ssize(inFlight) - 1,
          kept = problem.recomputes
                     ? std::min(problem.pinnedKept.value_or(0), all)
                     : all;
  if (!fits(kept))
    return kNever;
  if (problem.recomputes && !problem.pinnedKept)
    kept = greatestThat(0, all - 1, fits);

  // A stage waits for the first micro-batch to come, and the first stage for
  // the last one to come back.
  const Pipeline &pipeline = problem.pipeline;
  auto endOf = [&](const Outline::Stage &stage) {
    bool isLast = stage.index + 1 == pipeline.stages;
    double each =
        real(stage.layers) * (layerSeconds + zeroSeconds) +
        real(stage.replayed[kept]) * costs.replaySeconds +
        real(pipeline.chunks - (stage.index == 0)) * forwardWaitSeconds +
        real(pipeline.chunks - isLast) * backwardWaitSeconds +
        (isLast ? costs.headSeconds : 0);
    double hops = real(std::max<int64_t>(stage.index - 1, 0)) * hopSeconds,
           there = real(stage.layersAhead) * costs.layerSeconds[Forward] + hops,
           trip = real(stage.layersAhead) * layerSeconds + hops +
                  (pipeline.train ? real(stage.index) * hopSeconds : 0);
    return m * each + std::max(there + tailOf(stage.layers),
                               trip + tailOf(outline.first.layers));
  };
  double replayed = real(
      std::max<int64_t>(problem.layers - kept * problem.pipeline.parts(), 0));
  return std::max({busySeconds(replayed) + tailSeconds, endOf(outline.first),
                   endOf(outline.slowest), endOf(outline.last)});
}

//===----------------------------------------------------------------------===//
// Any cut
//===----------------------------------------------------------------------===//

/// The fewest layers that the fullest stage can have, if the stages are to hold
/// all.
std::optional<int64_t> StepBound::fewestOnFullest(int64_t kept) const {
  const Pipeline &pipeline = problem.pipeline;
  double most = pipeline.train ? std::min(m, stages) : 1;
  // The first stage has the most between forward and backward pass, and the
  // last one between there and the weights phase.
  auto bytesOf = [&](const LeastCosts::Bytes &bytes, int64_t stage) {
    double ahead = pipeline.kind == ScheduleKind::GPipe
                       ? m
                       : std::min(most, stages - real(stage));
    return problem.state.layer.bytes + 1 + ahead * bytes.saved +
           std::min(most, real(stage + 1)) * bytes.passed +
           most * bytes.savedLonger;
  };
  auto capacityOf = [&](int64_t stage) {
    double whole = bytesOf(costs.kept, stage),
           left = roomBytes - real(kept) * whole;
    return static_cast<int64_t>(
        !problem.recomputes || left < 0
            ? roomBytes / whole
            : real(kept) +
                  left / std::min(whole, bytesOf(costs.replayed, stage)));
  };
  // Stages that cannot take their share leave more to the others.
  int64_t layers = problem.layers, low = 0, high = pipeline.stages - 1;
  while (low <= high) {
    int64_t early = capacityOf(low), late = defers ? capacityOf(high) : early,
            share = ceilDiv(layers, high - low + 1);
    if (std::min(early, late) >= share)
      return share;
    if (std::min(early, late) < 1)
      break;
    layers -= std::min(early, late);
    early <= late ? ++low : --high;
  }
  return std::nullopt;
}

/// If the stages take x₀, x₁, … for a micro-batch, the step takes x₀ + … + xₛ₋₁
/// + m·xₛ for each s. The greatest of those is least when they are equal, which
/// makes the xₛ a geometric series.
double StepBound::unevenSeconds(double replayedLayers) const {
  return (workSeconds * stages + replayedLayers * costs.replaySeconds) /
         (1 - std::pow(1 - 1 / m, stages));
}

/// When the fullest stage holds `held` layers; or, unless `isExact`, at least
/// so many.
double StepBound::fullestSeconds(int64_t held, int64_t kept,
                                 bool isExact) const {
  double layers = real(problem.layers), h = real(held);
  int64_t replayed = problem.recomputes
                         ? std::max<int64_t>(held - kept, !problem.pinnedKept)
                         : 0;
  double replay = real(replayed) * costs.replaySeconds,
         busy = m * (h * layerSeconds + replay + h * zeroSeconds);
  if (!problem.pipeline.train)
    return busy;
  // What a layer and all blocks take on a micro-batch's way there and back.
  double f = costs.layerSeconds[Forward], b = costs.layerSeconds[Backward],
         g = defers ? f + b : layerSeconds,
         trip = 2 * (stages - 1) * hopSeconds +
                std::max(costs.modelSeconds[Forward] +
                             costs.modelSeconds[Backward],
                         defers ? 0 : problem.micro.seconds);
  double firstTail = tailOf(
      isExact ? std::max<int64_t>(
                    problem.layers - (problem.pipeline.stages - 1) * held, 1)
              : 1);
  // All micro-batches queue at that stage in one direction.
  double least =
      std::max(busy + tailOf(held),
               trip + (m - 1) * std::max(h * f, h * b + replay) + firstTail);
  // It starts a forward pass only after a backward pass, so it waits for a trip
  // through the later stages at the start, and again at the end.
  if (m > stages || isExact)
    least = std::max(
        least, trip + (layers + (m - stages - 1) * h) * g +
                   std::max(0.0, m - stages) *
                       (h * (layerSeconds - g) + replay + h * zeroSeconds) +
                   firstTail);
  // Before its first backward pass, it has had only a few forward passes to do.
  if (m >= stages)
    least =
        std::max(least, busy + tailOf(held) +
                            (stages - 1) * (h * std::min(f, b) + hopSeconds) -
                            (stages * h - layers) * (f + b));
  return least;
}

double StepBound::secondsOfAnyCut(double enoughSeconds) const {
  int64_t layers = problem.layers, parts = problem.pipeline.stages,
          held = ceilDiv(layers, parts),
          kept = problem.pinnedKept.value_or(layers - parts);
  auto seconds = [&] {
    double replayed = problem.recomputes
                          ? real(std::max<int64_t>(layers - kept * parts, 0))
                          : 0;
    double least = std::max(busySeconds(replayed) + tailSeconds,
                            std::min(fullestSeconds(held, kept, true),
                                     fullestSeconds(held + 1, kept, false)));
    return least >= enoughSeconds || defers
               ? least
               : std::max(least, unevenSeconds(replayed) + tailOf(1));
  };
  // First as if there were memory enough.
  if (double least = seconds(); least >= enoughSeconds)
    return least;
  std::optional<int64_t> fewest =
      fewestOnFullest(problem.pinnedKept.value_or(0));
  if (!fewest)
    return kNever;
  held = *fewest;
  // Keeping more than the fullest stage has would not lower the bound.
  if (problem.recomputes && !problem.pinnedKept)
    kept = greatestThat(0, std::min(held, kept), [&](int64_t more) {
      return fewestOnFullest(more).has_value();
    });
  return seconds();
}

} // namespace kerf::planner
