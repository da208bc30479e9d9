#include "compiler/report/PageDetails.h"

#include "compiler/report/BlockGraph.h"
#include "compiler/report/Timeline.h"

#include <nlohmann/json.hpp>

#include <charconv>

namespace kerf::report {

using namespace planner;

std::string toPageText(const Json &json) {
  std::string text;
  for (char letter : json.dump(-1, ' ', /*ensure_ascii=*/true,
                               Json::error_handler_t::replace))
    if (letter == '<')
      text += "\\u003c";
    else
      text += letter;
  return text;
}

size_t Pool::add(const Json &value) {
  auto [entry, isNew] = indices.try_emplace(toPageText(value), values.size());
  if (isNew)
    length += values.emplace_back(entry->first).size();
  return entry->second;
}

double brief(double value) {
  std::array<char, 32> text{};
  char *end = std::to_chars(text.data(), text.data() + text.size(), value,
                            std::chars_format::general, 5)
                  .ptr;
  std::from_chars(text.data(), end, value);
  return value;
}

/// A negative number -p and the n after it stand for n values, each the same as
/// the one p before. A steady state thus takes two numbers.
static Json pack(const std::vector<int64_t> &values) {
  constexpr int64_t kLongestPeriod = 256, kShortestRun = 4;
  Json packed = Json::array();
  for (int64_t at = 0, size = std::ssize(values); at < size;) {
    int64_t longest = 0, best = 0;
    for (int64_t period = 1;
         period <= std::min(at, kLongestPeriod) && at + longest < size;
         ++period) {
      const int64_t *next = values.data() + at;
      if (int64_t run =
              std::mismatch(next, values.data() + size, next - period).first -
              next;
          run > longest)
        std::tie(longest, best) = std::pair(run, period);
    }
    if (longest < kShortestRun) {
      packed.push_back(values[at++]);
      continue;
    }
    packed.insert(packed.end(), {-best, longest});
    at += longest;
  }
  return packed;
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

static Json axesData(const Axes &axes) {
  Json json = Json::array();
  for (const AxisPart &part : axes)
    json.push_back(Json::array({part.axis.str(), part.size}));
  return json;
}

static Json tensorsData(const std::vector<BlockGraph::Tensor> &tensors,
                        const Words &names, Pool &pool) {
  Json list = Json::array();
  for (const BlockGraph::Tensor &tensor : tensors) {
    Json json = {{"shape", tensor.shape},
                 {"splits", Json::array()},
                 {"bytes", tensor.bytes}};
    for (const Axes &axes : tensor.sharding.dims)
      json["splits"].push_back(axesData(axes));
    if (!tensor.sharding.partial.empty())
      json["partial"] = axesData(tensor.sharding.partial);
    if (tensor.parameter >= 0)
      json["name"] = pool.add(names[tensor.parameter]);
    list.push_back(pool.add(json));
  }
  return list;
}

static Json nodeData(const BlockGraph::Node &node, const Layout &layout,
                     const Words &names, Pool &pool) {
  Json json = {{"name", node.name},
               {"phase", node.phase},
               {"inputs", node.inputs},
               {"seconds", brief(node.price.seconds())}};
  json["results"] = tensorsData(node.results, names, pool);
  if (!node.weights.empty())
    json["weights"] = tensorsData(node.weights, names, pool);
  // A SUMMA has its collectives within it.
  if (node.price.sentBytes > 0 || !node.axes.empty())
    json.update(
        {{"over", keyOf(node.axes, layout)}, {"sent", node.price.sentBytes}});
  if (!node.axes.empty())
    json.update({{"ranks", sizeOf(node.axes)},
                 {"bytes", node.bufferBytes},
                 {"hidden", brief(node.hiddenSeconds)}});
  return json;
}

/// What a block's parameters travel for, apart from its passes.
static Json bucketsData(const Replay &replay, size_t block) {
  Price gather, scatter, reduce, publish;
  for (const BucketUse &use : replay.linkOf(block).buckets) {
    const BucketCost &cost =
        replay.model.priced.bucketCosts(replay.plan.layout)[use.bucket];
    gather += cost.gather;
    scatter += cost.scatter;
    reduce += cost.reduce;
    publish += cost.publish;
  }
  Json list = Json::array();
  for (const auto &[name, when, price] :
       {std::tuple{"gather the weights", "before each pass", gather},
        {"scatter the gradients", "for each micro-batch", scatter},
        {"reduce the gradients", "once a step", reduce},
        {"hand round the new weights", "once a step", publish}})
    if (price.sentBytes > 0)
      list.push_back({{"name", name},
                      {"when", when},
                      {"sent", price.sentBytes},
                      {"seconds", brief(price.communicationSeconds)}});
  return list;
}

Json blocksData(const Replay &replay, const Words &parameterNames, Pool &pool) {
  constexpr size_t kMostBlocks = 6, kMostNodes = 1000;
  struct Use {
    size_t first = 0;
    int64_t count = 0;
    double seconds = 0;
  };
  const Program &program = replay.program;
  std::vector<Use> uses(program.routines.size());
  for (size_t block = program.blocks.size(); block-- > 0;) {
    Use &use = uses[program.blocks[block].routine];
    use = {block, use.count + 1,
           use.seconds + replay.linkOf(block).cost.seconds()};
  }
  std::ranges::stable_sort(uses, std::greater(), &Use::seconds);
  uses.resize(std::min(uses.size(), kMostBlocks));

  Json blocks = Json::array();
  for (const auto &[block, count, seconds] : uses) {
    Json json = {{"name", program.routines[program.blocks[block].routine].name},
                 {"index", block},
                 {"count", count},
                 {"nodes", Json::array()}};
    BlockGraph graph = graphOf(replay, block);
    json["omitted"] =
        graph.nodes.size() - std::min(graph.nodes.size(), kMostNodes);
    graph.nodes.resize(std::min(graph.nodes.size(), kMostNodes));
    for (const BlockGraph::Node &node : graph.nodes)
      json["nodes"].push_back(
          pool.add(nodeData(node, replay.plan.layout, parameterNames, pool)));
    double once = replay.linkOf(block, Recompute::None).cost.seconds(),
           total = replay.linkOf(block).cost.seconds();
    json["seconds"] = brief(total);
    json["recomputed"] = brief(total - once);
    json["buckets"] = bucketsData(replay, block);
    blocks.push_back(std::move(json));
  }
  return {{"shown", blocks}, {"distinct", program.routines.size()}};
}

//===----------------------------------------------------------------------===//
// Timeline and memory
//===----------------------------------------------------------------------===//

/// A stage is a list of indices into `kinds`, which are [name, ticks, chunk,
/// share that is communication].
Json timelineData(const Replay &replay, Pool &pool) {
  constexpr double kTicksInStep = 1e9;
  constexpr int64_t kMostSpans = 300'000, kMostStages = 64;
  std::vector<std::vector<Span>> stages = timelineOf(replay);
  Json kinds = Json::array(), rows = Json::array();
  std::map<std::tuple<std::string_view, int64_t, int64_t, double>, int64_t>
      known;
  std::vector<int64_t> row;
  auto add = [&](std::string_view name, double seconds, int64_t chunk = 0,
                 double share = 0) {
    int64_t ticks =
        std::llround(kTicksInStep * seconds / replay.plan.stepSeconds);
    if (ticks == 0 && name == "bubble")
      return;
    auto [kind, isNew] =
        known.try_emplace({name, ticks, chunk, share}, std::ssize(kinds));
    if (isNew)
      kinds.push_back({pool.add(name), ticks, chunk, share});
    row.push_back(kind->second);
  };

  int64_t count = std::ssize(stages),
          shown = std::min(count, std::clamp<int64_t>(
                                      kMostSpans / std::ssize(stages.front()),
                                      2, kMostStages));
  for (int64_t i = 0; i < shown; ++i) {
    int64_t stage = i * (count - 1) / std::max<int64_t>(shown - 1, 1);
    double now = 0;
    row.clear();
    for (const auto &[kind, work, begin, end] : stages[stage]) {
      add("bubble", begin - std::exchange(now, end));
      const Price &price = replay.recording.parts[work.part].prices[work.phase];
      if (kind != Span::Kind::Pass)
        add(std::array{"", "messages", "gradients",
                       "update"}[static_cast<size_t>(kind)],
            end - begin);
      else
        add(kerf::nameOf(work.phase), end - begin, work.part / count,
            end > begin ? std::round(100 * price.communicationSeconds /
                                     price.seconds()) /
                              100
                        : 0);
    }
    add("bubble", replay.plan.stepSeconds - now);
    rows.push_back({{"stage", stage}, {"spans", pack(row)}});
  }
  return {{"ticks", kTicksInStep}, {"kinds", kinds}, {"rows", rows}};
}

Json memoryData(const Memory &memory) {
  return {memory.reservedBytes, memory.weightBytes, memory.gradientBytes,
          memory.optimizerBytes, memory.activationBytes};
}

Json memoryData(const Replay &replay) {
  constexpr size_t kSamples = 480;
  constexpr int64_t kLevels = 500;
  const Plan &plan = replay.plan;
  int64_t stage = &plan.fullest() - plan.stages.data();
  int64_t unit = ceilDiv(
      std::max<int64_t>(plan.fullest().memory.activationBytes, 1), kLevels);
  std::vector<int64_t> saved, temporary;
  for (const Activations &held : activationsOf(replay, stage, kSamples)) {
    saved.push_back(held.savedBytes / unit);
    temporary.push_back(held.temporaryBytes / unit);
  }
  Json stages = Json::array();
  for (const StageCost &each : plan.stages)
    stages.push_back(memoryData(each.memory));
  return {{"stage", stage},
          {"unit", unit},
          {"saved", pack(saved)},
          {"temporary", pack(temporary)},
          {"stages", stages}};
}

} // namespace kerf::report
