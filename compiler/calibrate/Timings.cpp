#include "compiler/calibrate/Timings.h"

#include "passes/planner/cost/Cluster.h"
#include "passes/planner/input/JsonObject.h"
#include "runtime/measure/Measure.h"

#include <map>

namespace kerf::calibrate {

using Kind = ReshardStep::Kind;

static int64_t readSize(JsonObject &fields, const std::string &key) {
  return fields.integer(key, 1, int64_t{1} << 40);
}

static double readReal(JsonObject &fields, const std::string &key) {
  return static_cast<double>(readSize(fields, key));
}

static int64_t readElementBytes(JsonObject &fields) {
  return fields.choice("type", {"f32", "bf16"}) == "f32" ? 4 : 2;
}

static double readSeconds(JsonObject &fields, const std::string &key) {
  return fields.number(key, 1e-12, 1e4);
}

/// A list with at least one entry.
template <typename Read>
static auto readList(JsonObject &file, const std::string &key, Read read) {
  std::vector<Timed<decltype(read(file))>> list;
  for (JsonObject &fields : file.objects(key))
    list.push_back({read(fields), readSeconds(fields, "seconds")});
  if (list.empty())
    file.refuse(key, ", but needs the times that kerf-run --measure writes");
  return list;
}

static planner::GemmShape readGemm(JsonObject &fields) {
  return {.m = readReal(fields, "m"),
          .n = readReal(fields, "n"),
          .k = readReal(fields, "k"),
          .elementBytes = readElementBytes(fields)};
}

/// It is causal: half of two products forward, and of five backward.
static planner::AttentionShape readAttention(JsonObject &fields) {
  bool backward = fields.flag("backward");
  double keys = readReal(fields, "keys");
  return {.points = readReal(fields, "heads") * keys * keys *
                    readReal(fields, "width"),
          .flopsPerPoint = backward ? 5.0 : 2.0,
          .keys = readSize(fields, "keys"),
          .width = readSize(fields, "width"),
          .elementBytes = readElementBytes(fields),
          .backward = backward};
}

static int64_t readDivisor(JsonObject &fields, const std::string &key,
                           int64_t least, int64_t ranks) {
  int64_t divisor = fields.integer(key, least, planner::kMostDevices);
  if (ranks % divisor != 0)
    fields.refuse(key, ", but needs to divide " + counted(ranks, "rank"));
  return divisor;
}

static CollectiveShape readCollective(JsonObject &fields, int64_t allRanks) {
  std::map<std::string, Kind> kinds = {{"all_reduce", Kind::AllReduce},
                                       {"all_gather", Kind::AllGather},
                                       {"reduce_scatter", Kind::ReduceScatter},
                                       {"all_to_all", Kind::AllToAll}};
  Words names;
  for (const auto &[name, kind] : kinds)
    names.push_back(name);
  int64_t ranks = readDivisor(fields, "ranks", 2, allRanks);
  return {kinds.at(fields.choice("kind", names)), ranks,
          readDivisor(fields, "stride", 1, allRanks / ranks),
          readSize(fields, "bytes")};
}

Timings readTimings(const std::string &path) {
  JsonObject file = JsonObject::readFile(path);
  file.expectFormat(runtime::kTimingsFormat, runtime::kTimingsVersion);
  Timings timings;
  timings.isGpu = file.choice("target", {"cpu", "cuda"}) == "cuda";
  timings.ranks = file.integer("ranks", 1, planner::kMostDevices);
  timings.ranksPerNode = readDivisor(file, "ranks_per_node", 1, timings.ranks);
  timings.gemms = readList(file, "gemms", readGemm);
  timings.attention = readList(file, "attention", readAttention);
  timings.copies = readList(file, "copies", [](JsonObject &fields) {
    return readSize(fields, "bytes");
  });
  if (timings.ranks == 1)
    return timings;
  timings.collectives = readList(file, "collectives", [&](JsonObject &fields) {
    return readCollective(fields, timings.ranks);
  });
  JsonObject overlap = file.object("overlap");
  timings.overlap = {readSeconds(overlap, "gemm"),
                     readSeconds(overlap, "collective"),
                     readSeconds(overlap, "both")};
  return timings;
}

} // namespace kerf::calibrate
