// Makes each catalog, placement and chain once, for all the layouts that can
// share it.

#ifndef KERF_PASSES_PLANNER_SEARCH_PLACEMENTS_H
#define KERF_PASSES_PLANNER_SEARCH_PLACEMENTS_H

#include "passes/planner/cost/Chain.h"
#include "passes/planner/search/Placement.h"

namespace kerf::planner {

class Placements {
public:
  /// `overlap` is the pin.
  explicit Placements(const Program &program,
                      std::optional<int64_t> overlap = std::nullopt)
      : couplings(program), overlap(overlap) {}

  const Placement &of(const PriceList &prices, bool isRelaxed = false);
  /// For a bound on layouts that cut further. A cut may align a GEMM, so none
  /// pays for being unaligned.
  const Placement &boundOf(const PriceList &prices, bool isRelaxed = false);
  /// For cuts that came from this placement.
  const Chain &chainOf(const Placement &placement, const Cutting &cuts) {
    return chains
        .try_emplace({cuts, placement.overlap}, placement.catalog, cuts,
                     placement.overlap)
        .first->second;
  }

private:
  /// All that the prices of ops and reshards depend on.
  struct Setting {
    int64_t micro = 1, tp = 1, cp = 1;
    /// The distances between neighbours on those axes, as far as they matter.
    int64_t tpStride = 0, cpStride = 0;
    /// 0 where these make no difference.
    int64_t devices = 0, dp = 0, dpStride = 0;
    bool overlaps = false;
    double unalignedEfficiency = 1;

    auto operator<=>(const Setting &) const = default;
  };
  static Setting settingOf(const PriceList &prices, bool mixesRows);
  const Placement &place(const PriceList &prices, bool isRelaxed,
                         const Setting &setting);

  Couplings couplings;
  std::optional<int64_t> overlap;
  std::optional<Cluster> forgiving;
  std::map<Setting, Catalog> catalogs;
  std::map<std::tuple<const Catalog *, Scheme, int64_t, bool, bool>, Placement>
      placements;
  std::map<std::pair<Cutting, std::optional<int64_t>>, Chain> chains;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_PLACEMENTS_H
