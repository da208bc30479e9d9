#include "passes/planner/search/Placements.h"
#include "passes/planner/search/Layouts.h"

#include <algorithm>

namespace kerf::planner {

Placements::Setting Placements::settingOf(const PriceList &prices,
                                          bool mixesRows) {
  const Layout &layout = prices.layout;
  const Cluster &cluster = prices.cluster;
  Mesh mesh = layout.mesh();
  auto strideOf = [&](AxisName axis, int64_t size) {
    return size == 1 ? 0 : mesh.strideOf({axis, 1, size});
  };
  Setting setting{.micro = layout.micro,
                  .tp = layout.tp,
                  .cp = layout.cp,
                  .tpStride = strideOf(kTensorAxis, layout.tp),
                  .cpStride = strideOf(kContextAxis, layout.cp),
                  .overlaps =
                      layout.sp && prices.program.framework.overlap.activations,
                  .unalignedEfficiency = cluster.device.unalignedEfficiency};
  if (mixesRows || layout.ep > 1)
    setting.dpStride = strideOf(kDataAxis, layout.dp);
  if (mixesRows) {
    setting.devices = layout.devices();
    setting.dp = layout.dp;
    return setting;
  }
  // Groups that do not line up with the nodes or pods lie differently as
  // devices are added.
  int64_t span = std::max({layout.tp * setting.tpStride,
                           layout.cp * setting.cpStride,
                           layout.ep * setting.dpStride, int64_t{1}}),
          perNode = cluster.devicesPerNode;
  for (int64_t domain :
       {perNode, perNode * (cluster.pod ? cluster.pod->nodes : 1)})
    if (!nest(span, domain))
      setting.devices = layout.devices();
  // All other nodes are equally far away.
  if (!cluster.pod && setting.cpStride > std::max(perNode, setting.tpStride) &&
      setting.cpStride % perNode == 0 &&
      setting.tpStride * layout.tp <= perNode)
    setting.cpStride = perNode;
  if (!cluster.pod && setting.dpStride % perNode == 0)
    setting.dpStride = std::min(setting.dpStride, perNode);
  return setting;
}

const Placement &Placements::place(const PriceList &prices, bool isRelaxed,
                                   const Setting &setting) {
  const Layout &layout = prices.layout;
  Catalog &catalog = catalogs.try_emplace(setting, prices).first->second;
  return placements
      .try_emplace(
          {&catalog, layout.scheme, layout.depth, layout.sp, isRelaxed},
          couplings, catalog, prices, isRelaxed, overlap)
      .first->second;
}

const Placement &Placements::boundOf(const PriceList &prices, bool isRelaxed) {
  const Placement &placement = of(prices, isRelaxed);
  if (!placement.catalog.hasUnalignedGemm())
    return placement;
  if (!forgiving)
    forgiving.emplace(prices.cluster).device.unalignedEfficiency = 1;
  return of(PriceList(prices.program, *forgiving, prices.layout), isRelaxed);
}

const Placement &Placements::of(const PriceList &prices, bool isRelaxed) {
  // A placement that mixes no rows suits any number of replicas.
  const Placement &placement =
      place(prices, isRelaxed, settingOf(prices, false));
  return placement.mixesRows ? place(prices, isRelaxed, settingOf(prices, true))
                             : placement;
}

} // namespace kerf::planner
