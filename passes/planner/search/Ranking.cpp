#include "passes/planner/search/Ranking.h"

#include <algorithm>

namespace kerf::planner {

std::vector<Ranking::Entry>::const_iterator
Ranking::rivalOf(const Layout &layout) const {
  return std::ranges::find_if(ranked, [&](const Entry &entry) {
    const Layout &other = entry.plan.layout;
    return std::tie(other.dp, other.cp, other.tp, other.pp, other.micro) ==
           std::tie(layout.dp, layout.cp, layout.tp, layout.pp, layout.micro);
  });
}

Limits Ranking::limitsFor(const Layout &layout) const {
  auto rival = rivalOf(layout);
  return rival == ranked.end() ? limits
                               : Limits{rival->plan.stepSeconds, limits.bytes};
}

void Ranking::add(Entry entry) {
  if (auto rival = rivalOf(entry.plan.layout); rival != ranked.end())
    ranked.erase(rival);
  auto place = std::ranges::find_if(ranked, [&](const Entry &other) {
    return entry.plan.stepSeconds * (1 + kTie) < other.plan.stepSeconds;
  });
  ranked.insert(place, std::move(entry));
  if (ranked.size() >= count) {
    ranked.resize(count);
    limits.seconds = ranked.back().plan.stepSeconds;
  }
}

} // namespace kerf::planner
