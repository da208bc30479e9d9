#include "compiler/driver/Collective.h"

#include "compiler/driver/Console.h"
#include "compiler/report/TextTable.h"
#include "passes/planner/cost/Network.h"
#include "passes/planner/input/JsonObject.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

namespace kerf::driver {

using Kind = ReshardStep::Kind;
using std::to_string;

static int64_t readSize(const std::string &text) {
  double bytes = parseQuantity(text, Unit::Bytes).value_or(0);
  if (bytes < 1 || bytes > 0x1p50)
    throw InputError("'" + text + "' is not " + describe(Unit::Bytes) +
                     ", from 1 byte to 1024 TiB");
  return std::llround(bytes);
}

/// As many groups as fit, with a group's ranks along the stage axis.
static Mesh meshOf(const Flags &flags, const planner::Cluster &cluster) {
  int64_t most = cluster.devices / flags.stride;
  int64_t ranks = flags.ranks.value_or(
      flags.collective == "send" ? 2 : std::max<int64_t>(most, 2));
  if (ranks > most)
    throw InputError(
        "groups of " + to_string(ranks) + " ranks at a stride of " +
        to_string(flags.stride) + " need " + to_string(ranks * flags.stride) +
        " devices, but " + cluster.name + " has " + to_string(cluster.devices));
  return {{{kDataAxis, 1, most / ranks},
           {kStageAxis, 1, ranks},
           {kTensorAxis, 1, flags.stride}}};
}

namespace {
struct Prediction {
  planner::Transport transport;
  int64_t sentBytes;
};
} // namespace

static Prediction predict(const planner::Network &network,
                          const std::string &name, int64_t ranks,
                          int64_t bytes) {
  Axes axes = {{kStageAxis, 1, ranks}};
  if (name == "send")
    return {network.message(0, ranks - 1, bytes), bytes};
  if (name == "broadcast")
    return {network.broadcast(axes, bytes), bytes};
  Kind kind =
      std::map<std::string, Kind>{{"all-reduce", Kind::AllReduce},
                                  {"all-gather", Kind::AllGather},
                                  {"reduce-scatter", Kind::ReduceScatter},
                                  {"all-to-all", Kind::AllToAll},
                                  {"permute", Kind::Permute}}
          .at(name);
  return {network.collective(kind, axes, bytes), sentBytes(kind, ranks, bytes)};
}

int collectiveCommand(const Flags &flags) {
  planner::Cluster cluster =
      planner::readCluster(flags.cluster.value_or(""), flags.network);
  Mesh mesh = meshOf(flags, cluster);
  int64_t ranks = mesh.sizeOf(kStageAxis);
  planner::Network network(cluster, mesh);

  Json times = Json::array();
  std::vector<Words> rows = {
      {"size", "time", "bus GB/s", "algorithm", "protocol"}};
  for (const std::string &size : flags.sizes) {
    int64_t bytes = readSize(size);
    auto [transport, sent] = predict(network, flags.collective, ranks, bytes);
    times.push_back({{"bytes", bytes},
                     {"seconds", transport.seconds},
                     {"algorithm", transport.algorithm},
                     {"protocol", transport.protocol}});
    rows.push_back(
        {formatBytes(bytes), formatSeconds(transport.seconds),
         formatNumber(static_cast<double>(sent) / transport.seconds / 1e9),
         transport.algorithm, transport.protocol});
  }
  if (flags.json)
    print(toText({{"collective", flags.collective},
                  {"ranks", ranks},
                  {"stride", flags.stride},
                  {"times", times}}));
  else
    print(flags.collective + " on " + cluster.name + ", " +
          counted(sizeOf(mesh.axes) / ranks, "group") + " of " +
          to_string(ranks) + " ranks\n" + report::formatTable(rows, ">>><<"));
  return 0;
}

} // namespace kerf::driver
