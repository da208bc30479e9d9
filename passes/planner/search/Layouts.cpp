#include "passes/planner/search/Layouts.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <format>
#include <numeric>

namespace kerf::planner {
namespace {

/// A timetable has two entries for each, on each stage.
constexpr int64_t kMostMicroBatches = 65536;

std::vector<int64_t> divisorsOf(int64_t number,
                                std::optional<int64_t> pin = std::nullopt) {
  std::vector<int64_t> divisors;
  for (int64_t d = 1; d * d <= number; ++d)
    if (number % d == 0)
      divisors.insert(divisors.end(), {d, number / d});
  std::ranges::sort(divisors);
  divisors.erase(std::ranges::unique(divisors).begin(), divisors.end());
  std::erase_if(divisors, [&](int64_t d) { return pin && d != *pin; });
  return divisors;
}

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

void checkAgainstModel(const Program &program, const Pins &pins) {
  int64_t layers = program.layers(), dp = pins.dp.value_or(1);
  if (pins.stages) {
    int64_t sum = std::reduce(pins.stages->begin(), pins.stages->end());
    if (pins.pp != std::ssize(*pins.stages))
      throw InputError(std::format("stages= lists {} stages, but pp={}",
                                   pins.stages->size(), *pins.pp));
    if (sum != layers || std::ranges::min(*pins.stages) < 1)
      throw InputError(std::format(
          "stages= must share out the model's {} layers, at least one "
          "to each stage, but it adds up to {}",
          layers, sum));
  }
  if (pins.pp > layers)
    throw InputError(std::format(
        "pp={} needs a layer for each stage, but the model has {}; try pp={}",
        *pins.pp, layers, layers));
  if (program.batch % dp != 0)
    throw InputError(std::format(
        "dp={} does not divide the batch of {}; try {}, or another --batch", dp,
        program.batch, nearestDivisors("dp", dp, program.batch)));
  if (int64_t rows = program.batch / dp; pins.micro && rows % *pins.micro != 0)
    throw InputError(std::format(
        "micro={} does not divide the {} rows of a replica; try {}",
        *pins.micro, rows, nearestDivisors("micro", *pins.micro, rows)));
}

void checkAgainstCluster(int64_t devices, const Pins &pins) {
  int64_t used = devices - pins.idle.value_or(0);
  if (used < 1)
    throw InputError(std::format("idle={} leaves none of the {} devices",
                                 *pins.idle, devices));
  double product = 1;
  std::string factors;
  for (auto [key, pin] :
       {std::pair("dp", pins.dp), {"tp", pins.tp}, {"pp", pins.pp}})
    if (pin) {
      product *= static_cast<double>(*pin);
      factors += std::format("{}{}={}", factors.empty() ? "" : ",", key, *pin);
    }
  if (product > static_cast<double>(used))
    throw InputError(std::format(
        "{} needs {} devices, but the cluster has {}{}; pin less, or use "
        "a larger cluster",
        factors, product, used, used < devices ? " in use" : ""));
  auto pinned = static_cast<int64_t>(product);
  if (int64_t rest =
          pins.dp && pins.tp && pins.pp ? used - pinned : used % pinned;
      rest != 0)
    throw InputError(std::format(
        "{} leaves {} of the {} devices over; change one of them, or say "
        "idle={}",
        factors, rest, used, rest + devices - used));
}

std::vector<Layout> listUsing(int64_t used, int64_t devices,
                              const Program &program, const Pins &pins) {
  std::vector<Layout> layouts;
  for (int64_t dp : divisorsOf(std::gcd(used, program.batch), pins.dp))
    for (int64_t pp : divisorsOf(used / dp, pins.pp))
      for (int64_t micro : divisorsOf(program.batch / dp, pins.micro))
        if (int64_t tp = used / dp / pp;
            pp <= program.layers() && pins.tp.value_or(tp) == tp &&
            program.batch / dp / micro <= kMostMicroBatches)
          layouts.push_back({dp, tp, pp, devices - used, micro,
                             pins.scheme.value_or(Scheme::OneD),
                             pins.schedule.value_or(ScheduleKind::OneFOneB),
                             pins.stages.value_or(std::vector<int64_t>())});
  return layouts;
}

} // namespace

std::vector<Layout> listLayouts(const Program &program, int64_t devices,
                                const Pins &given) {
  Pins pins = given;
  if (pins.stages && !pins.pp)
    pins.pp = std::ssize(*pins.stages);
  checkAgainstModel(program, pins);
  checkAgainstCluster(devices, pins);
  if (pins.dp && pins.micro &&
      program.batch / *pins.dp / *pins.micro > kMostMicroBatches)
    throw InputError(std::format(
        "micro={} makes more than {} micro-batches; use a larger one",
        *pins.micro, kMostMicroBatches));

  int64_t used = devices - pins.idle.value_or(0);
  for (int64_t fewest = pins.idle ? used : 1; used >= fewest; --used)
    if (std::vector<Layout> layouts = listUsing(used, devices, program, pins);
        !layouts.empty())
      return layouts;
  throw InputError(std::format(
      "no layout with these pins uses {} devices for a batch of {} and {} "
      "layers; pin fewer keys",
      devices - pins.idle.value_or(0), program.batch, program.layers()));
}

} // namespace kerf::planner
