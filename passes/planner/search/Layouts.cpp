#include "passes/planner/search/Layouts.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <format>
#include <numeric>

namespace kerf::planner {

std::vector<int64_t> divisorsOf(int64_t number, std::optional<int64_t> pin) {
  std::vector<int64_t> divisors;
  for (int64_t d = 1; d * d <= number; ++d)
    if (number % d == 0)
      divisors.insert(divisors.end(), {d, number / d});
  std::ranges::sort(divisors);
  divisors.erase(std::ranges::unique(divisors).begin(), divisors.end());
  std::erase_if(divisors, [&](int64_t d) { return pin && d != *pin; });
  return divisors;
}

std::vector<int64_t> depthsOf(Scheme scheme, int64_t tp,
                              std::optional<int64_t> pin) {
  auto isSquare = [](int64_t n) { return rootOf(n, 2) * rootOf(n, 2) == n; };
  if (scheme != Scheme::TwoAndAHalfD) {
    int64_t q = rootOf(tp, 3);
    bool fits = scheme == Scheme::TwoD     ? isSquare(tp)
                : scheme == Scheme::ThreeD ? q * q * q == tp
                                           : true;
    return fits ? std::vector<int64_t>{1} : std::vector<int64_t>();
  }
  // One layer is 2D, and layers of one device are data parallelism; neither
  // comes unless it is asked for, or there is nothing else.
  std::vector<int64_t> depths = divisorsOf(tp, pin);
  std::erase_if(depths, [&](int64_t depth) {
    return !isSquare(tp / depth) || (!pin && depth == tp && tp > 1);
  });
  if (depths.size() > 1)
    std::erase(depths, 1);
  return depths;
}

/// Adds `layout` under each scheme that its tensor axis can take.
static void addSchemes(Layout layout, const Program &program, const Pins &pins,
                       std::vector<Layout> &layouts) {
  using enum Scheme;
  std::vector<Scheme> schemes = {OneD, Auto, TwoD, TwoAndAHalfD, ThreeD};
  if (pins.scheme || layout.tp == 1)
    schemes = {layout.scheme};
  for (Scheme scheme : schemes) {
    if (hasGrid(scheme) && (pins.sp == true || (layout.tp == 1 && !pins.tp)))
      continue;
    layout.scheme = scheme;
    for (int64_t depth : depthsOf(scheme, layout.tp, pins.depth)) {
      if (scheme == TwoAndAHalfD && depth == 1 && !pins.scheme)
        continue;
      layout.depth = depth;
      layouts.push_back(layout);
      if (!pins.sp && !hasGrid(scheme) && layout.tp > 1 && program.sequence > 1)
        layouts.emplace_back(layout).sp = true;
    }
  }
}

static std::vector<Layout> listUsing(int64_t used, int64_t devices,
                                     const Program &program, const Pins &pins) {
  std::vector<Layout> layouts;
  Layout layout = layoutOf(pins);
  layout.idle = devices - used;
  for (int64_t dp : divisorsOf(std::gcd(used, program.batch), pins.dp))
    for (int64_t cp : divisorsOf(used / dp, pins.cp))
      for (int64_t pp : divisorsOf(used / dp / cp, pins.pp)) {
        layout.dp = dp;
        layout.cp = cp;
        layout.pp = pp;
        layout.tp = used / dp / cp / pp;
        if (layout.parts() > program.layers() ||
            (pp == 1 && layout.chunks > 1) || dp % layout.replicas != 0 ||
            cp > std::max<int64_t>(program.sequence, 1) ||
            pins.tp.value_or(layout.tp) != layout.tp)
          continue;
        for (int64_t micro : divisorsOf(program.batch / dp, pins.micro)) {
          layout.micro = micro;
          if (program.batch / dp / micro <= kMostMicroBatches)
            addSchemes(layout, program, pins, layouts);
        }
      }
  return layouts;
}

std::vector<Layout> listLayouts(const Program &program, int64_t devices,
                                const Pins &pins) {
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
