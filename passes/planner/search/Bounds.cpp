#include "passes/planner/search/Bounds.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/ResolvePins.h"
#include "passes/planner/search/StageCut.h"
#include "passes/state/BucketLayout.h"

#include <algorithm>
#include <limits>

namespace kerf::planner {

using enum Phase;

static constexpr double kNever = std::numeric_limits<double>::infinity();

static size_t indexOf(Recompute recompute) {
  return static_cast<size_t>(recompute);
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
  Layout whole = leastCutLayout(program);
  PriceList prices(program, cluster, whole);
  const Placement &placement = placements.boundOf(prices);
  std::optional<Cutting> cuts = placement.solve(prices);
  if (!cuts)
    refuseBatchSplit(prices);
  const Chain &chain = placements.chainOf(placement, *cuts);
  // With fewer rows, or cut otherwise, the loss's block may take no chunks.
  std::optional<Chain> unchunked;
  if (chain.chunkRows > 0)
    unchunked.emplace(chain.withoutChunks());
  for (bool defers : {false, true})
    for (Recompute recompute :
         {Recompute::None, Recompute::Selective, Recompute::Full}) {
      auto costsOf = [&](const Chain &some) {
        return leastCostsOf(some, recompute, defers,
                            !cardsRivalNodeLinks(cluster)) *
               (1 / real(whole.micro));
      };
      LeastCosts &costs = rowCosts[defers][indexOf(recompute)] = costsOf(chain);
      if (unchunked)
        costs.lowerTo(costsOf(*unchunked));
    }
  addHoldings(chain);
}

void Bounds::addHoldings(const Chain &chain) {
  // Without the gaps between members, which another cut may not have.
  auto elementsOf = [](const Bucket &bucket) {
    return real(std::max<int64_t>(
        bucket.kind.elements - kBucketAlignment * (bucket.kind.members - 1),
        0));
  };
  auto keyOf = [](const Bucket &bucket) {
    BucketKind kind = bucket.kind;
    kind.elements = kind.paddedElements = 0;
    kind.members = 1;
    return kind;
  };
  for (const Bucket &bucket : chain.buckets)
    holdings[keyOf(bucket)].elements +=
        elementsOf(bucket) *
        real(bucket.blocks.size() == 1
                 ? program.kinds[program.blocks[bucket.blocks.front()].kind]
                       .count
                 : 1);

  const std::vector<Chain::Link> &links = chain.links(Recompute::None, false);
  for (auto &[key, holding] : holdings)
    for (size_t kind = 0; kind < links.size(); ++kind) {
      if (!program.blocks[program.kinds[kind].block].isLayer)
        continue;
      double own = 0, reread = 0;
      for (const BucketUse &use : links[kind].buckets)
        if (const Bucket &bucket = chain.buckets[use.bucket];
            !bucket.isShared() && keyOf(bucket) == key) {
          own += elementsOf(bucket);
          reread += use.reads[Backward] ? elementsOf(bucket) : 0;
        }
      holding.layerShare =
          std::min(holding.layerShare, own / (holding.elements + 1));
      holding.rereadShare =
          std::min(holding.rereadShare, reread / (holding.elements + 1));
    }
}

LeastState Bounds::stateOf(const PriceList &prices,
                           const Layout &layout) const {
  LeastState state{layout.zero, layout.replicas, {}, {}};
  for (const auto &[key, holding] : holdings) {
    // Rounded down, so that it gets no padding.
    int64_t unit = kBucketAlignment * sizeOf(layout.zeroAxes());
    BucketKind kind = key;
    kind.elements = static_cast<int64_t>(holding.elements) /
                    (layout.tp * layout.pp) / unit * unit;
    if (kind.elements == 0)
      continue;
    BucketCost cost = priceBucket(prices, layout, kind);
    auto add = [&](LeastState::Figures &figures, double share,
                   double rereadShare) {
      figures.bytes += share * real(cost.memory.totalBytes());
      figures.transitBytes +=
          share * real(cost.gatheredBytes + cost.unscatteredBytes);
      figures.gather +=
          (share + rereadShare) * cost.gather.communicationSeconds;
      figures.scatter += share * cost.scatter.communicationSeconds;
      figures.scatterCompute += share * cost.scatter.computeSeconds;
      figures.reduce += share * cost.reduce.communicationSeconds;
      figures.update +=
          share * (cost.measure.seconds() + cost.update.seconds());
      figures.publish += share * cost.publish.communicationSeconds;
    };
    add(state.stage, 1, real(layers) * holding.rereadShare);
    add(state.layer, real(layout.pp) * holding.layerShare,
        real(layout.pp) * holding.rereadShare);
  }
  return state;
}

const Bounds::MeshCost &Bounds::costOf(const Layout &given) {
  MeshCost &mesh =
      meshes[{given.dp, given.cp, given.tp, given.pp, given.order}];
  if (!mesh.schedules.empty())
    return mesh;
  // Gradients cost least with one micro-batch.
  Layout layout = given;
  layout.micro = program.batch / given.dp;
  PriceList prices(program, cluster, layout);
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
  for (auto [zero, replicas] : listZeroStages(program, cluster, given, pins)) {
    layout.zero = zero;
    layout.replicas = replicas;
    mesh.states.push_back(stateOf(prices, layout));
  }
  return mesh;
}

std::span<const Outline> Bounds::outlinesOf(const Pipeline &pipeline) {
  if (pipeline.stages > 1 && pipeline.chunks == 1)
    return {};
  std::vector<Outline> &known = outlines[pipeline];
  if (known.empty())
    for (const std::vector<int64_t> &cut :
         pins.stages ? std::vector(1, *pins.stages)
                     : listEvenCuts(program, pipeline.parts()))
      known.emplace_back(pipeline, cut, program.framework.saving.allocatesLate);
  return known;
}

double Bounds::leastBytes(const Layout &layout) {
  double least = kNever;
  for (const LeastState &state : costOf(layout).states)
    least = std::min(least, state.stage.bytes);
  return real(cluster.device.reservedBytes) + least +
         rowCosts[0][indexOf(Recompute::Full)].replayed.saved * rowsOf(layout) *
             real(layers) / real(layout.pp);
}

double Bounds::roughSeconds(const Layout &layout, double microSeconds) const {
  double m = real(program.batch) / real(layout.dp * layout.micro);
  const LeastCosts &joined = rowCosts[0][0], &deferred = rowCosts[1][0];
  return std::max(m * microSeconds / real(layout.pp) +
                      real(layout.pp - 1) / 2 * joined.layerSeconds[Forward] *
                          rowsOf(layout),
                  (joined.modelSeconds[Forward] +
                   std::min(joined.modelSeconds[Backward],
                            deferred.modelSeconds[Backward])) *
                      rowsOf(layout));
}

StepBound::Problem Bounds::problemOf(const Layout &layout,
                                     const Variant &variant,
                                     const MeshCost &mesh,
                                     const LeastState &state,
                                     const LeastCosts &costs, LeastTimes micro,
                                     int64_t memoryBytes) const {
  return {program,
          cluster.device,
          {variant.schedule, layout.pp, variant.chunks,
           program.batch / (layout.dp * layout.micro), program.train,
           program.framework.overlap.messages},
          layers,
          state,
          costs,
          micro,
          costs.messageBytes > 0
              ? mesh.sendSeconds + mesh.sendSecondsPerByte * costs.messageBytes
              : 0,
          memoryBytes,
          pins.kept,
          variant.recompute != Recompute::None};
}

static double secondsOf(const StepBound &bound,
                        std::span<const Outline> outlines,
                        double enoughSeconds) {
  if (outlines.empty())
    return bound.secondsOfAnyCut(enoughSeconds);
  double least = kNever;
  for (const Outline &outline : outlines)
    least = std::min(least, bound.seconds(outline));
  return least;
}

static bool defersWeights(const Program &program, ScheduleKind schedule) {
  return Pipeline{.kind = schedule, .train = program.train}.lastPhase() ==
         Weights;
}

/// `visit` may lower the limits.
void Bounds::forEachVariant(const Layout &layout, LeastTimes micro,
                            const Limits &limits,
                            llvm::function_ref<void(const Variant &)> visit) {
  const MeshCost &mesh = costOf(layout);
  std::array<std::array<std::optional<LeastCosts>, 3>, 2> scaled;
  llvm::SmallVector<std::span<const Outline>, 32> cuts(mesh.schedules.size());
  auto costsOf = [&](const Variant &variant) -> const LeastCosts & {
    bool defers = defersWeights(program, variant.schedule);
    std::optional<LeastCosts> &costs =
        scaled[defers][indexOf(variant.recompute)];
    return costs ? *costs
                 : costs.emplace(rowCosts[defers][indexOf(variant.recompute)] *
                                 rowsOf(layout));
  };
  for (const LeastState &state : mesh.states) {
    if (state.stage.bytes > real(limits.bytes - cluster.device.reservedBytes))
      continue;
    // More chunks only add messages, and more recomputation only work.
    bool areChunksTooSlow = false;
    for (size_t i = 0; i < mesh.schedules.size(); ++i) {
      auto [schedule, chunks] = mesh.schedules[i];
      if (chunks > 1 && areChunksTooSlow)
        continue;
      for (Recompute recompute : recomputations) {
        Variant variant{0,          schedule,       chunks,
                        state.zero, state.replicas, recompute};
        StepBound::Problem problem =
            problemOf(layout, variant, mesh, state, costsOf(variant), micro,
                      limits.bytes);
        StepBound bound(problem);
        if (bound.averageSeconds() >= limits.seconds) {
          areChunksTooSlow = chunks > 1 && recompute == Recompute::None;
          break;
        }
        if (cuts[i].empty())
          cuts[i] = outlinesOf(problem.pipeline);
        variant.leastSeconds = secondsOf(bound, cuts[i], limits.seconds);
        if (variant.leastSeconds < limits.seconds)
          visit(variant);
      }
    }
  }
}

std::vector<Variant> Bounds::listVariants(const Layout &layout,
                                          LeastTimes micro, Limits limits) {
  std::vector<Variant> variants;
  forEachVariant(layout, micro, limits,
                 [&](const Variant &variant) { variants.push_back(variant); });
  return variants;
}

double Bounds::leastSeconds(const Layout &layout, LeastTimes micro,
                            Limits limits) {
  forEachVariant(layout, micro, limits, [&](const Variant &variant) {
    limits.seconds = variant.leastSeconds;
  });
  return limits.seconds;
}

double Bounds::leastSeconds(const Layout &layout, const Variant &variant,
                            const Chain &chain, int64_t memoryBytes) {
  const MeshCost &mesh = costOf(layout);
  const LeastState &state =
      *std::ranges::find_if(mesh.states, [&](const LeastState &other) {
        return other.zero == variant.zero && other.replicas == variant.replicas;
      });
  LeastCosts costs = leastCostsOf(chain, variant.recompute,
                                  defersWeights(program, variant.schedule));
  if (program.framework.scattersMessages)
    costs.messageBytes /= real(layout.tp);
  StepBound::Problem problem =
      problemOf(layout, variant, mesh, state, costs, {}, memoryBytes);
  return secondsOf(StepBound(problem), outlinesOf(problem.pipeline), kNever);
}

} // namespace kerf::planner
