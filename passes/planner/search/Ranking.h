// The fastest plans so far, with one for each mesh and micro-batch size.

#ifndef KERF_PASSES_PLANNER_SEARCH_RANKING_H
#define KERF_PASSES_PLANNER_SEARCH_RANKING_H

#include "passes/planner/search/Variants.h"

namespace kerf::planner {

class Ranking {
public:
  struct Entry {
    Plan plan;
    const PricedChain *chain = nullptr;
  };

  Ranking(size_t count, Limits limits) : count(count), limits(limits) {}

  /// For a plan within `limitsFor` its layout.
  void add(Entry entry);
  /// What any plan must be within to be ranked, and one of this layout.
  Limits limitsForAny() const { return limits; }
  Limits limitsFor(const Layout &layout) const;
  /// Whether a plan with the mesh and micro-batch of `layout` is ranked.
  bool hasRival(const Layout &layout) const {
    return rivalOf(layout) != ranked.end();
  }
  bool isFull() const { return ranked.size() == count; }
  /// Best first.
  const std::vector<Entry> &entries() const { return ranked; }

private:
  std::vector<Entry>::const_iterator rivalOf(const Layout &layout) const;

  size_t count;
  Limits limits;
  std::vector<Entry> ranked;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_RANKING_H
