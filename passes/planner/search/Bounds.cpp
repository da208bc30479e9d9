#include "passes/planner/search/Bounds.h"
#include "passes/planner/search/Candidate.h"
#include "passes/planner/search/Layouts.h"
#include "passes/state/BucketLayout.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace kerf::planner {

using enum Phase;

static constexpr double kNever = std::numeric_limits<double>::infinity();

static size_t indexOf(Recompute recompute) {
  return static_cast<size_t>(recompute);
}

static void lower(double &least, double value) {
  least = std::min(least, value);
}

/// The rows' worth of work that a device has in a micro-batch.
static double rowsOf(const Layout &layout) {
  return real(layout.micro) / real(layout.tp * layout.cp);
}

Layout Variant::applyTo(Layout layout) const {
  layout.schedule = schedule;
  layout.chunks = chunks;
  layout.zero = zero;
  layout.replicas = replicas;
  layout.recompute = recompute;
  return layout;
}

Bounds::Bounds(const Program &program, const Cluster &cluster, const Pins &pins,
               Placements &placements)
    : program(program), cluster(cluster), pins(pins), layers(program.layers()),
      recomputations(listRecomputations(program, pins)) {
  std::vector<double> elements(program.blocks.size());
  double allElements = 1, rows = real(program.batch) / real(program.ep);
  for (const Parameter &parameter : program.parameters) {
    bool isBanked = bankedFactorOf(program, parameter) != 0;
    int64_t count = elementsOf(parameter.shape) / (isBanked ? program.ep : 1);
    parameterElements[{parameter.elementBytes, parameter.isTrained,
                       isBanked}] += count;
    allElements += real(count);
    if (parameter.uses.size() == 1 && parameter.isTrained == program.train)
      elements[parameter.uses.front().block] += real(count);
  }

  Candidate alone(
      program, cluster,
      {.dp = program.ep, .micro = program.batch / program.ep, .ep = program.ep},
      placements);
  const Chain &whole = alone.chain(0)->chain;
  for (auto *least :
       {&layerSeconds.values, &savedBytes, &savedLongerBytes, &replaySeconds})
    least->fill(kNever);
  layerShare = boundaryBytes = layerTemporaryBytes = kNever;
  for (size_t i = 0; i < program.blocks.size(); ++i) {
    // Where the host sets the pace, two phases may take longer than they do as
    // one.
    BlockCost plain =
        whole.links(Recompute::None, true)[program.blocks[i].kind].cost;
    double joined = whole.links(Recompute::None, false)[program.blocks[i].kind]
                        .cost.prices[Backward]
                        .seconds();
    plain.prices[Backward] = {
        std::min(joined, plain.prices[Backward].seconds())};
    plain.prices[Weights] = {std::min(joined - plain.prices[Backward].seconds(),
                                      plain.prices[Weights].seconds())};
    for (Phase phase : kPhases)
      modelSeconds[phase] += plain.prices[phase].seconds() / rows;
    if (plain.seconds() > 0)
      lower(forwardShare, plain.prices[Forward].seconds() / plain.seconds());
    if (!program.blocks[i].isLayer) {
      otherBytes =
          std::max(otherBytes, real(plain.temporaryBytes + plain.savedBytes +
                                    plain.savedLongerBytes) /
                                   rows);
      continue;
    }
    lower(layerTemporaryBytes, real(plain.temporaryBytes) / rows);
    for (Phase phase : kPhases)
      lower(layerSeconds[phase], plain.prices[phase].seconds() / rows);
    lower(layerShare, real(layers) * elements[i] / allElements);
    if (i > 0)
      lower(
          boundaryBytes,
          real(
              program.train
                  ? std::min(whole.boundaries[program.blocks[i - 1].kind]
                                 .forwardBytes,
                             whole.boundaries[program.blocks[i - 1].kind]
                                 .backwardBytes)
                  : whole.boundaries[program.blocks[i - 1].kind].forwardBytes) /
              rows);
    for (Recompute recompute :
         {Recompute::None, Recompute::Selective, Recompute::Full}) {
      const BlockCost &cost =
          whole.links(recompute, false)[program.blocks[i].kind].cost;
      lower(savedBytes[indexOf(recompute)],
            real(layers * cost.savedBytes) / rows);
      lower(savedLongerBytes[indexOf(recompute)],
            real(layers * whole.links(recompute, true)[program.blocks[i].kind]
                              .cost.savedLongerBytes) /
                rows);
      lower(replaySeconds[indexOf(recompute)],
            real(layers) *
                std::max(0.0, cost.prices[Backward].seconds() - joined) / rows);
    }
  }
  if (boundaryBytes == kNever)
    boundaryBytes = 0;
}

const Bounds::MeshCost &Bounds::costOf(const Layout &given) {
  MeshCost &mesh =
      meshes[{given.dp, given.cp, given.tp, given.pp, given.order}];
  if (!mesh.schedules.empty())
    return mesh;
  PriceList prices(program, cluster, given);
  mesh.schedules = listSchedules(program, given, pins);
  // The links between stages repeat from node to node.
  for (int64_t i = 0;
       given.pp > 1 && i <= std::min(given.pp - 1, cluster.devicesPerNode);
       ++i) {
    constexpr int64_t kLarge = int64_t{1} << 30;
    int64_t from = (i + given.pp - 1) % given.pp;
    double small = prices.sendPrice(from, i, 1).seconds(),
           slope =
               (prices.sendPrice(from, i, kLarge).seconds() - small) / kLarge;
    mesh.sendSeconds = i == 0 ? small : std::min(mesh.sendSeconds, small);
    mesh.sendSecondsPerByte =
        i == 0 ? slope : std::min(mesh.sendSecondsPerByte, slope);
  }
  Layout layout = given;
  for (auto [zero, replicas] : listZeroStages(program, cluster, given, pins)) {
    State &state = mesh.states.emplace_back();
    state.zero = layout.zero = zero;
    state.replicas = layout.replicas = replicas;
    for (const auto &[kind, elements] : parameterElements) {
      // Rounded down, so that it gets no padding.
      int64_t unit = kBucketAlignment * sizeOf(layout.zeroAxes()),
              share = elements / (layout.tp * layout.pp) / unit * unit;
      if (share == 0)
        continue;
      BucketCost cost = priceBucket(prices, layout,
                                    {.elements = share,
                                     .members = 1,
                                     .elementBytes = std::get<0>(kind),
                                     .isTrained = std::get<1>(kind),
                                     .partial = {},
                                     .isBanked = std::get<2>(kind)});
      state.bytes += real(cost.memory.totalBytes());
      state.transitBytes += real(cost.gatheredBytes + cost.unscatteredBytes) *
                            real(layout.pp) * layerShare / real(layers);
      state.gather += cost.gather.communicationSeconds;
      state.scatter += cost.scatter.communicationSeconds;
      state.scatterCompute += cost.scatter.computeSeconds;
      state.reduce += cost.reduce.communicationSeconds;
      state.update += cost.update.seconds();
      state.publish += cost.publish.communicationSeconds;
    }
  }
  return mesh;
}

double Bounds::leastBytes(const Layout &layout) {
  const std::vector<State> &states = costOf(layout).states;
  if (states.empty())
    return kNever;
  return real(cluster.device.reservedBytes) +
         std::ranges::min(states, {}, &State::bytes).bytes +
         std::ranges::min(savedBytes) * rowsOf(layout) / real(layout.pp);
}

/// The greatest share of the layers that the stages can hold.
double Bounds::shareThatFits(const Layout &layout, const State &state,
                             double roomBytes, Recompute recompute) const {
  double m = real(program.batch) / real(layout.dp * layout.micro),
         stages = real(layout.pp), most = std::min(m, stages);
  double fixed = state.bytes * stages * layerShare,
         saved = savedBytes[indexOf(recompute)] * rowsOf(layout) + 1;
  if (layout.schedule == ScheduleKind::GPipe)
    return stages * roomBytes / (fixed + m * saved);
  // Chunks are cut evenly, so the first stage has its share, and the most in
  // flight.
  if (layout.chunks > 1)
    return stages * roomBytes / (fixed + most * saved) * real(layers) /
           real(layers - layers % layout.parts());
  // What the weights phase needs stays for as long on every stage.
  if (layout.schedule == ScheduleKind::ZeroBubble && program.train) {
    double longer = savedLongerBytes[indexOf(recompute)] * rowsOf(layout);
    fixed += most * longer;
    saved = std::max(saved - longer, 1.0);
  }
  // The others have one fewer each; an integral bounds that sum.
  return roomBytes *
         ((stages - most) / (fixed + most * saved) + 1 / (fixed + saved) +
          std::log1p((most - 1) * saved / (fixed + saved)) / saved);
}

/// The greatest share of the layers that need not be recomputed. The state
/// takes its room whichever they are, at best from the stages with the most in
/// flight.
double Bounds::shareKept(const Layout &layout, const State &state,
                         double roomBytes) const {
  double m = real(program.batch) / real(layout.dp * layout.micro),
         stages = real(layout.pp);
  double most =
      layout.schedule == ScheduleKind::GPipe ? m : std::min(m, stages);
  double saved = savedBytes[indexOf(Recompute::None)] * rowsOf(layout) + 1;
  return std::min(shareThatFits(layout, state, roomBytes, Recompute::None),
                  shareThatFits(layout, {}, roomBytes, Recompute::None) -
                      state.bytes * stages * layerShare / (most * saved));
}

/// If stage s can start once `leadShare` of the earlier stages' work on a
/// micro-batch is done, it ends after `leadShare`·(x₀ + … + xₛ₋₁) + m·xₛ. The
/// greatest of those is least when they are equal, which makes the xₛ a
/// geometric series.
static double leastUnevenSeconds(double stages, double m, double microSeconds,
                                 double leadShare) {
  if (leadShare < 1e-6 || stages == 1)
    return m * microSeconds / stages;
  return leadShare * microSeconds / (1 - std::pow(1 - leadShare / m, stages));
}

double Bounds::roughSeconds(const Layout &layout, double microSeconds) const {
  double m = real(program.batch) / real(layout.dp * layout.micro);
  return std::max(
      m * microSeconds / real(layout.pp) +
          real(layout.pp - 1) / 2 * layerSeconds[Forward] * rowsOf(layout),
      (modelSeconds[Forward] + modelSeconds[Backward]) * rowsOf(layout));
}

double Bounds::leastSeconds(const Layout &layout, const MeshCost &mesh,
                            const State &state, LeastTimes micro) const {
  double m = real(program.batch) / real(layout.dp * layout.micro),
         stages = real(layout.pp), rows = rowsOf(layout);
  bool defers = layout.schedule == ScheduleKind::ZeroBubble && program.train;
  double forward = modelSeconds[Forward] * rows / stages,
         backward = modelSeconds[Backward] * rows / stages;

  // An average stage's time for one micro-batch. ZeRO's traffic hides behind
  // its own phase at best, and not at all at the ends of a part.
  double work =
      std::max(micro.seconds / stages,
               forward + backward + modelSeconds[Weights] * rows / stages);
  double hiding = work - forward - (defers ? backward : 0);
  double regather = program.train ? state.gather * layerShare : 0;
  const Framework::Overlap &overlap = program.framework.overlap;
  double slowdown = overlap.buckets ? cluster.device.overlapSlowdown : 1;
  double ends = real(std::max<int64_t>(layout.parts() - 2, 0)) * layerShare /
                real(layers);
  work = std::max(work + std::max(ends, slowdown) *
                             (state.gather + regather + state.scatter),
                  std::max(forward, state.gather) + regather + state.scatter) +
         state.scatterCompute;
  double sends =
      real((program.train ? 2 : 1) * (layout.parts() - 1)) / stages *
      (mesh.sendSeconds + mesh.sendSecondsPerByte * boundaryBytes * rows);
  if (overlap.activations && layout.chunks > 1)
    sends *= cluster.device.overlapSlowdown;
  // Only the last micro-batch can hide the gradients' reduction.
  if (layout.zero >= 2)
    hiding = work;
  double tail =
      std::max(state.update + slowdown * (state.reduce + state.publish),
               (overlap.weights ? 0 : state.publish) +
                   std::max(0.0, state.reduce - hiding));

  // The average stage waits for half of the others to pass a micro-batch on,
  // and for its gradient to go back through them.
  int64_t fewest =
      layout.chunks > 1 && !pins.stages ? layers / layout.parts() : 1;
  double hop = sends / real(layout.chunks) / (program.train ? 2 : 1);
  double layer =
      std::max(micro.layerSeconds, std::reduce(layerSeconds.values.begin(),
                                               layerSeconds.values.end()) *
                                       rows);
  double there = real(fewest) * layerSeconds[Forward] * rows + hop,
         back = defers ? 0 : real(fewest) * layer + hop - there;
  double busy = m * (work + sends) + (stages - 1) / 2 * there;

  // Some stage has more than an even share of the layers. Among chunks, that is
  // one of the later stages, and the last but one has at least its share.
  auto stageSeconds = [&](int64_t stage, int64_t held) {
    return real(std::max<int64_t>(stage, 0)) * (there + back) +
           m * (real(held) * layer + (stage > 0 ? sends : 0));
  };
  int64_t most = ceilDiv(layers, layout.pp);
  double fullest =
      layout.chunks > 1 && !pins.stages
          ? std::max(stageSeconds(
                         std::min(layers % layout.pp, layout.pp - 1) - 1, most),
                     stageSeconds(layout.pp - 2, layers / layout.pp))
          : stageSeconds(0, most);
  // Without chunks, the fullest stage waits for all the others wherever it is:
  // to be reached, or for its first gradient.
  if (layout.chunks == 1 && program.train && m > stages) {
    double f = layerSeconds[Forward] * rows, b = layerSeconds[Backward] * rows;
    double missing = real(most * layout.pp - layers);
    fullest += std::max(
        0.0, defers ? (stages - 1) * (real(most) * std::min(f, b) + hop) -
                          missing * (f + b)
                    : ((stages - 1) * real(most) - 2 * missing) * layer);
  }
  if (defers)
    return std::max(
        {busy + tail, fullest, (forward + backward) * stages,
         leastUnevenSeconds(stages, m, work * stages, forwardShare)});
  // The first stage ends last.
  double firstTail =
      tail * layerShare * real(fewest * layout.parts()) / real(layers);
  return std::max(busy + tail,
                  firstTail +
                      std::max({busy + (stages - 1) / 2 * back, fullest,
                                (work + sends) * stages,
                                leastUnevenSeconds(stages, m, work * stages,
                                                   layout.chunks == 1)}));
}

std::vector<Variant> Bounds::listVariants(const Layout &given, LeastTimes micro,
                                          int64_t memoryBytes) {
  const MeshCost &mesh = costOf(given);
  std::vector<Variant> variants;
  Layout layout = given;
  for (const State &state : mesh.states) {
    // Every stage runs a layer, and a single one has all else too.
    double room = real(memoryBytes - cluster.device.reservedBytes) -
                  state.transitBytes - layerTemporaryBytes * rowsOf(layout);
    if (state.bytes > room)
      continue;
    if (layout.pp == 1)
      room -= state.bytes * (1 - layerShare) +
              (layers > 1 ? state.transitBytes : 0) +
              std::max(0.0, otherBytes - layerTemporaryBytes) * rowsOf(layout);
    layout.zero = state.zero;
    for (auto [schedule, chunks] : mesh.schedules) {
      layout.schedule = schedule;
      layout.chunks = chunks;
      double kept = pins.kept ? real(*pins.kept * layout.parts()) / real(layers)
                              : std::max(0.0, shareKept(layout, state, room));
      for (Recompute recompute : recomputations) {
        if (!pins.stages && shareThatFits(layout, state, room, recompute) < 1)
          continue;
        double replay = std::max(0.0, 1 - kept) *
                        replaySeconds[indexOf(recompute)] * rowsOf(layout);
        variants.push_back(
            {leastSeconds(layout, mesh, state,
                          {micro.seconds + replay, micro.layerSeconds}),
             schedule, chunks, state.zero, state.replicas, recompute});
      }
    }
  }
  return variants;
}

} // namespace kerf::planner
