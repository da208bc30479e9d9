#include "passes/planner/search/ResolvePins.h"
#include "passes/planner/input/Words.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/Placements.h"
#include "passes/planner/search/StageCut.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <format>
#include <numeric>

namespace kerf::planner {
namespace {

/// The divisors of `number` on either side of `wanted`, as pins of `key`.
std::string nearestDivisors(std::string_view key, int64_t wanted,
                            int64_t number) {
  std::vector<int64_t> divisors = divisorsOf(number);
  auto above = std::ranges::upper_bound(divisors, wanted);
  std::string text = std::format("{}={}", key, *(above - 1));
  return above == divisors.end()
             ? text
             : std::format("{} or {}={}", text, key, *above);
}

void checkStages(int64_t layers, const Pins &pins) {
  const std::vector<int64_t> &stages = *pins.stages;
  int64_t sum = std::reduce(stages.begin(), stages.end());
  if (pins.chunks > 1 && pins.pp == std::ssize(stages))
    throw InputError(std::format(
        "stages= must give each stage a layer for each of its {} chunks",
        *pins.chunks));
  if (*pins.pp * *pins.chunks != std::ssize(stages))
    throw InputError(std::format(
        "stages= lists {} stages, but pp={}{}", stages.size(), *pins.pp,
        pins.chunks > 1 ? std::format(",chunks={}", *pins.chunks) : ""));
  if (sum != layers || std::ranges::min(stages) < 1)
    throw InputError(std::format(
        "stages= must share out the model's {} layers, at least one "
        "to each {}, but {}",
        layers, pins.chunks > 1 ? "chunk" : "stage",
        sum == layers ? "one has none" : std::format("it adds up to {}", sum)));
}

void checkExperts(const Program &program, const Pins &pins) {
  int64_t ep = pins.ep.value_or(1);
  if (ep > 1 && program.experts == 0)
    throw InputError(std::format(
        "ep={} splits the experts, but the model has none; use ep=1", ep));
  if (program.experts == 0)
    return;
  int64_t most = std::gcd(program.experts, pins.dp.value_or(program.batch));
  if (most % ep != 0)
    throw InputError(
        std::format("ep={} must divide both the {} experts and {}; try {}", ep,
                    program.experts,
                    pins.dp ? std::format("dp={}", *pins.dp)
                            : std::format("the batch of {}", program.batch),
                    nearestDivisors("ep", ep, most)));
  if (pins.dp && pins.replicas && *pins.dp % *pins.replicas == 0 &&
      !nest(*pins.dp / *pins.replicas, ep))
    throw InputError(
        std::format("replicas={} makes ZeRO's groups of {}, which neither "
                    "divide ep={} nor are divided by it; try replicas=1",
                    *pins.replicas, *pins.dp / *pins.replicas, ep));
  if (pins.scheme && hasGrid(*pins.scheme))
    throw InputError(std::format(
        "scheme={} cannot split the experts' grouped GEMMs; try scheme=1d",
        nameOf(*pins.scheme)));
}

void checkAgainstModel(const Program &program, const Pins &pins) {
  int64_t layers = program.layers(), dp = pins.dp.value_or(1);
  if (pins.stages)
    checkStages(layers, pins);
  if (int64_t chunks = pins.chunks.value_or(1);
      chunks > 1 && pins.pp.value_or(2) * chunks > layers)
    throw InputError(std::format(
        "chunks={} needs that many layers for each of {} stages, but the model "
        "has {}; try {}",
        chunks, pins.pp.value_or(2), layers,
        layers / pins.pp.value_or(2) > 1
            ? std::format("chunks={}", layers / pins.pp.value_or(2))
            : "schedule=1f1b"));
  if (pins.pp > layers)
    throw InputError(std::format(
        "pp={} needs a layer for each stage, but the model has {}; try pp={}",
        *pins.pp, layers, layers));
  if (pins.cp > std::max<int64_t>(program.sequence, 1))
    throw InputError(std::format(
        "cp={} splits the sequence, but {}", *pins.cp,
        program.sequence == 0
            ? "no input of the model has a `sequence` dimension; use dp instead"
            : std::format("that has only {0} positions; try cp={0}",
                          program.sequence)));
  if (int64_t mesh = sizeOf(program.mesh);
      pins.tp > 1 && mesh > 1 && pins.tp != mesh)
    throw InputError(
        std::format("tp={} does not fit the model's graph.mesh; use "
                    "tp={}, or tp=1 to ignore its pins",
                    *pins.tp, mesh));
  if (program.batch % dp != 0)
    throw InputError(std::format(
        "dp={} does not divide the batch of {}; try {}, or another --batch", dp,
        program.batch, nearestDivisors("dp", dp, program.batch)));
  if (int64_t rows = program.batch / dp; pins.micro && rows % *pins.micro != 0)
    throw InputError(std::format(
        "micro={} does not divide the {} rows of a replica; try {}",
        *pins.micro, rows, nearestDivisors("micro", *pins.micro, rows)));
  if (pins.dp && pins.micro &&
      program.batch / dp / *pins.micro > kMostMicroBatches)
    throw InputError(std::format(
        "micro={} makes more than {} micro-batches; use a larger one",
        *pins.micro, kMostMicroBatches));
}

void checkAgainstCluster(int64_t devices, const Pins &pins) {
  int64_t used = devices - pins.idle.value_or(0);
  if (used < 1)
    throw InputError(std::format("idle={} leaves none of the {} devices",
                                 *pins.idle, devices));
  double product = 1;
  std::string factors;
  for (auto [key, pin] : {std::pair("dp", pins.dp),
                          {"tp", pins.tp},
                          {"pp", pins.pp},
                          {"cp", pins.cp}})
    if (pin && (key != std::string_view("cp") || pin > 1)) {
      product *= static_cast<double>(*pin);
      factors += std::format("{}{}={}", factors.empty() ? "" : ",", key, *pin);
    }
  if (product > static_cast<double>(used))
    throw InputError(std::format(
        "{} needs {} devices, but the cluster has {}{}; pin less, or use "
        "a larger cluster",
        factors, product, used, used < devices ? " in use" : ""));
  auto pinned = static_cast<int64_t>(product);
  if (int64_t rest = pins.dp && pins.tp && pins.pp && pins.cp ? used - pinned
                                                              : used % pinned;
      rest != 0)
    throw InputError(std::format(
        "{} leaves {} of the {} devices over; change one of them, or say "
        "idle={}",
        factors, rest, used, rest + devices - used));
}

/// The sizes on either side of `tp` that the pinned scheme can take, and the
/// schemes that can take `tp`.
Words nearestSchemes(const Pins &pins) {
  Words nearest;
  for (int64_t step : {-1, 1})
    for (int64_t tp = *pins.tp + step; tp > 1; tp += step) {
      int64_t depth = pins.depth.value_or(1);
      if (tp % depth == 0 && !depthsOf(*pins.scheme, tp, pins.depth).empty()) {
        nearest.push_back(std::format("tp={}", tp));
        break;
      }
    }
  for (Scheme scheme : {Scheme::TwoD, Scheme::TwoAndAHalfD, Scheme::ThreeD}) {
    std::vector<int64_t> depths = depthsOf(scheme, *pins.tp);
    if (scheme != Scheme::TwoAndAHalfD && !depths.empty())
      nearest.push_back("scheme=" + nameOf(scheme));
    else if (!depths.empty() && depths.front() > 1)
      nearest.push_back(std::format("scheme=2.5d,depth={}", depths.front()));
  }
  if (!nearest.back().starts_with("scheme"))
    nearest.emplace_back("scheme=1d");
  return nearest;
}

void checkScheme(const Pins &pins) {
  if (!pins.scheme)
    return;
  Scheme scheme = *pins.scheme;
  if (pins.depth > 1 && scheme != Scheme::TwoAndAHalfD)
    throw InputError(std::format("depth={} belongs to scheme=2.5d, not to "
                                 "scheme={}; drop one of them",
                                 *pins.depth, nameOf(scheme)));
  if (pins.sp == true && hasGrid(scheme))
    throw InputError(std::format("sp=on belongs to scheme=1d, and scheme={} "
                                 "splits activations already; drop one of them",
                                 nameOf(scheme)));
  if (!pins.tp || !depthsOf(scheme, *pins.tp, pins.depth).empty())
    return;
  std::string need = scheme == Scheme::TwoD     ? "a square tp"
                     : scheme == Scheme::ThreeD ? "a tp that is a cube"
                     : pins.depth
                         ? std::format("a tp of {} times a square", *pins.depth)
                         : "a tp that a square divides";
  throw InputError(std::format("scheme={} needs {}, not {}; try {}",
                               nameOf(scheme), need, *pins.tp,
                               either(nearestSchemes(pins))));
}

/// For a grid whose size is left to the search.
void checkRoomForGrid(int64_t devices, const Pins &pins) {
  if (pins.tp || !pins.scheme || !hasGrid(*pins.scheme))
    return;
  int64_t room = (devices - pins.idle.value_or(0)) / pins.dp.value_or(1) /
                 pins.pp.value_or(1) / pins.cp.value_or(1);
  int64_t least =
      pins.scheme == Scheme::ThreeD ? 8 : 4 * pins.depth.value_or(1);
  if (room < least)
    throw InputError(std::format(
        "scheme={} needs at least {} devices for tp, but there are {}; use a "
        "larger cluster, or try scheme={}",
        nameOf(*pins.scheme), least, room, room >= 4 ? "2d" : "1d"));
}

void checkAmongThemselves(const Pins &pins) {
  checkScheme(pins);
  if (pins.chunks > 1 && pins.schedule != ScheduleKind::Interleaved)
    throw InputError(std::format("chunks={} belongs to schedule=interleaved, "
                                 "not to schedule={}; drop one of them",
                                 *pins.chunks, nameOf(*pins.schedule)));
  if (pins.chunks > 1 && pins.pp == 1)
    throw InputError(std::format(
        "chunks={} interleaves stages, but pp=1; try pp=2, or chunks=1",
        *pins.chunks));
  if (pins.replicas > 1 && pins.zero == 0)
    throw InputError(std::format("replicas={} counts the copies of what ZeRO "
                                 "splits, but zero=0; try zero=3",
                                 *pins.replicas));
  if (pins.replicas && pins.dp && *pins.dp % *pins.replicas != 0)
    throw InputError(std::format(
        "replicas={} does not divide dp={}; try {}", *pins.replicas, *pins.dp,
        nearestDivisors("replicas", *pins.replicas, *pins.dp)));
  if (pins.kept > 0 && pins.recompute == Recompute::None)
    throw InputError(std::format("kept={} spares layers from recomputation, "
                                 "but recompute=none; try recompute=full",
                                 *pins.kept));
}

/// `stages=` may count the layers of each chunk, or of each stage.
void addPinsOfStages(Pins &pins) {
  std::vector<int64_t> &stages = *pins.stages;
  int64_t listed = std::ssize(stages);
  pins.pp = pins.pp.value_or(listed);
  if (!pins.chunks && pins.schedule == ScheduleKind::Interleaved && pins.pp > 1)
    pins.chunks = std::max<int64_t>(listed / *pins.pp, 2);
  pins.chunks = pins.chunks.value_or(1);
  if (listed != pins.pp || std::ranges::min(stages) < pins.chunks ||
      listed * *pins.chunks > kMostMicroBatches)
    return;
  std::vector<int64_t> parts(listed * *pins.chunks);
  for (int64_t stage = 0; stage < listed; ++stage) {
    std::vector<int64_t> chunks = cutEvenly(stages[stage], *pins.chunks);
    for (int64_t chunk = 0; chunk < *pins.chunks; ++chunk)
      parts[chunk * listed + stage] = chunks[chunk];
  }
  stages = std::move(parts);
}

} // namespace

Pins addImpliedPins(const Program &program, Pins pins) {
  pins.ep = pins.ep.value_or(program.ep);
  if (pins.depth > 1 && !pins.scheme)
    pins.scheme = Scheme::TwoAndAHalfD;
  if (!program.mesh.empty()) {
    pins.tp = pins.tp.value_or(sizeOf(program.mesh));
    pins.scheme = pins.scheme.value_or(Scheme::Auto);
  }
  if (pins.tp && !pins.scheme)
    pins.scheme = Scheme::OneD;
  if (pins.chunks > 1 && !pins.schedule)
    pins.schedule = ScheduleKind::Interleaved;
  if (pins.stages)
    addPinsOfStages(pins);
  // What the user asks to be recomputed, is.
  if (pins.recompute && !pins.kept)
    pins.kept = 0;
  return pins;
}

Pins resolvePins(const Program &program, int64_t devices, const Pins &given) {
  Pins pins = addImpliedPins(program, given);
  checkAmongThemselves(pins);
  checkAgainstModel(program, pins);
  checkExperts(program, pins);
  if (pins.ep != program.ep)
    throw InputError(std::format("ep={} needs a model that is prepared for it, "
                                 "and this one is for ep={}",
                                 *pins.ep, program.ep));
  if (!given.tp && pins.tp > devices)
    throw InputError(std::format(
        "the model's graph.mesh has {} devices, but the cluster has {}; use a "
        "larger cluster, or tp=1 to ignore its pins",
        *pins.tp, devices));
  checkAgainstCluster(devices, pins);
  checkRoomForGrid(devices, pins);
  return pins;
}

std::vector<int64_t> listExpertSplits(const Program &program, int64_t devices,
                                      const Pins &given) {
  Pins pins = addImpliedPins(program, given);
  checkExperts(program, pins);
  int64_t room = (devices - pins.idle.value_or(0)) / pins.tp.value_or(1) /
                 pins.pp.value_or(1) / pins.cp.value_or(1);
  if (pins.ep > std::max<int64_t>(room, 1) && !pins.dp)
    throw InputError(std::format(
        "ep={} needs a dp of that many devices, but there is room for {}; pin "
        "less, or use a larger cluster",
        *pins.ep, room));
  if (given.ep || program.experts == 0)
    return {*pins.ep};
  std::vector<int64_t> splits =
      divisorsOf(std::gcd(program.experts, pins.dp.value_or(program.batch)));
  std::erase_if(splits, [&](int64_t ep) { return ep > 1 && ep > room; });
  return splits;
}

void refuseBatchSplit(const PriceList &prices) {
  throw InputError(std::format(
      "dp={},micro={} splits the batch, but {} mixes rows or needs them "
      "all; try dp=1,micro={}",
      prices.layout.dp, prices.layout.micro,
      prices.program.decisions[Placements(prices.program).of(prices).obstacle]
          .source,
      prices.program.batch));
}

void refusePins(const Program &program, int64_t devices) {
  throw InputError(std::format(
      "no layout with these pins uses {} devices for a batch of {} and {} "
      "layers; pin fewer keys",
      devices, program.batch, program.layers()));
}

} // namespace kerf::planner
