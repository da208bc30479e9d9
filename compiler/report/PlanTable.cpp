#include "compiler/report/PlanReport.h"

#include "compiler/report/TextTable.h"
#include "passes/planner/input/Quantity.h"
#include "runtime/format/Placement.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>

namespace kerf::report {

using planner::Plan;
using Rows = std::vector<Words>;

static std::string describeWork(const Workload &workload) {
  std::string text =
      workload.trains() ? "training with " + workload.optimizer : "forward";
  text += " in " + workload.dtype + ", batch " + std::to_string(workload.batch);
  if (workload.sequence)
    text += " x " + counted(workload.sequence, "token");
  return workload.framework == "kerf" ? text
                                      : text + ", under " + workload.framework;
}

static std::string describeCluster(const planner::Cluster &cluster) {
  std::string text = cluster.name + ": " + std::to_string(cluster.devices) +
                     " x " + cluster.device.name + ", " +
                     formatBytes(cluster.device.memoryBytes) + " each";
  if (int64_t nodes = ceilDiv(cluster.devices, cluster.devicesPerNode);
      nodes > 1)
    text += ", in " + counted(nodes, "node") + " with " +
            counted(cluster.networkCards, "network card") + " achieving " +
            formatNumber(cluster.network.bytesPerSecond / 1e9) + " GB/s";
  return text;
}

static std::string describeExperts(const PlanReport &report) {
  std::string text = "time assumes even routing (imbalance " +
                     formatNumber(kAssumedImbalance) + ")";
  const Workload &workload = report.workload;
  if (workload.capacity > 0 && report.plan.layout.ep > 1)
    return text + "; buffers hold " + formatNumber(workload.capacity) +
           " times an even share";
  return workload.framework == "kerf" ? text + "; buffers hold the worst case"
                                      : text;
}

static std::string requestSection(const PlanReport &report) {
  const Plan &plan = report.plan;
  std::string model = report.modelName + ": " +
                      formatCount(countParameters(report.weights)) +
                      " parameters";
  if (report.layers > 1)
    model += ", " + counted(report.layers, "layer");
  Rows rows = {{"Model", model},
               {"Work", describeWork(report.workload)},
               {"Cluster", describeCluster(report.cluster)},
               {plan.fits ? "Layout" : "Does not fit", toString(plan.layout)},
               {"", counted(plan.microBatches, "micro-batch") + " of " +
                        counted(plan.layout.micro, "row") +
                        " on each replica"}};
  if (plan.layout.idle > 0)
    rows.push_back({"", counted(plan.layout.idle, "device") + " left unused"});
  if (report.experts > 0)
    rows.push_back({"Experts", describeExperts(report)});
  if (!report.isComplete)
    rows.push_back({"", "the best found before the time limit"});
  return formatTable(rows, "<<", "");
}

static std::string timeSection(const PlanReport &report) {
  const Plan &plan = report.plan;
  const Workload &workload = report.workload;
  auto row = [&](const char *name, double seconds) -> Words {
    return {name, formatSeconds(std::max(seconds, 0.0)),
            formatPercent(seconds, plan.stepSeconds)};
  };
  Rows rows = {row("compute", plan.busiest().computeSeconds),
               row("communication", plan.busiest().communicationSeconds),
               row("bubble", plan.bubbleSeconds())};
  if (plan.communicationBytes() > 0)
    rows[1].push_back("a device sends up to " +
                      formatBytes(plan.communicationBytes()));
  double rate = static_cast<double>(workload.batch *
                                    std::max<int64_t>(workload.sequence, 1)) /
                plan.stepSeconds;
  return "\nStep time " + formatSeconds(plan.stepSeconds) + ": " +
         (rate < 1000 ? formatNumber(rate) : formatCount(std::llround(rate))) +
         (workload.sequence ? " tokens/s, " : " rows/s, ") +
         formatPercent(report.utilisation(), 1) + " of peak FLOP/s\n" +
         formatTable(rows, "<>><");
}

static std::string memorySection(const PlanReport &report) {
  const planner::Memory &memory = report.plan.fullest().memory;
  Rows rows;
  for (auto [name, bytes] : {std::pair{"weights", memory.weightBytes},
                             {"gradients", memory.gradientBytes},
                             {"optimizer", memory.optimizerBytes},
                             {"activations", memory.activationBytes},
                             {"reserved", memory.reservedBytes}})
    rows.push_back({name, formatBytes(bytes),
                    formatPercent(static_cast<double>(bytes),
                                  static_cast<double>(memory.totalBytes()))});
  return "\nMemory " + formatBytes(memory.totalBytes()) + " of " +
         formatBytes(report.cluster.device.memoryBytes) +
         " on the fullest device" +
         (report.bytesOver() > 0
              ? ": " + formatBytes(report.bytesOver()) + " over"
              : "") +
         "\n" + formatTable(rows, "<>>");
}

/// `layers.3.weight` is one of `layers.*.weight`.
static std::string withoutNumbers(const std::string &name) {
  std::string text;
  for (auto part : std::views::split(name, '.')) {
    std::string_view word(part.begin(), part.end());
    bool isNumber = !word.empty() && word.find_first_not_of("0123456789") ==
                                         std::string_view::npos;
    text.append(isNumber ? "*" : word) += '.';
  }
  return text.substr(0, text.size() - 1);
}

static std::string weightSection(const PlanReport &report) {
  if (report.plan.layout.tp == 1)
    return "";
  Rows rows;
  std::vector<Words> kinds;
  int64_t whole = 0;
  for (const Weight &weight : report.weights) {
    if (weight.localShape == weight.shape) {
      ++whole;
      continue;
    }
    Words row = {withoutNumbers(weight.name), format::toString(weight.shape),
                 "->", format::toString(weight.localShape),
                 weight.isPadded ? "padded" : ""};
    if (auto seen = std::ranges::find(kinds, row); seen != kinds.end()) {
      rows[seen - kinds.begin()] = row;
      continue;
    }
    kinds.push_back(row);
    row[0] = weight.name;
    rows.push_back(row);
  }
  std::string text =
      "\nWeights, whole and on a device\n" + formatTable(rows, "<<<<<");
  return whole ? text + "  not split: " + counted(whole, "tensor") + "\n"
               : text;
}

static std::string stageSection(const Plan &plan) {
  if (plan.stages.size() < 2)
    return "";
  Rows rows = {{"stage", "layers", "compute", "communication", "memory"}};
  for (size_t i = 0; i < plan.stages.size(); ++i) {
    const planner::StageCost &stage = plan.stages[i];
    Words chunks;
    for (size_t part = i; part < plan.layout.stages.size();
         part += plan.stages.size())
      chunks.push_back(std::to_string(plan.layout.stages[part]));
    Words row = {std::to_string(i), joinWords(chunks, "+"),
                 formatSeconds(stage.computeSeconds),
                 formatSeconds(stage.communicationSeconds),
                 formatBytes(stage.memory.totalBytes())};
    if (std::equal(row.begin() + 1, row.end(), rows.back().begin() + 1))
      rows.back()[0] = split(rows.back()[0], '-').front() + "-" + row[0];
    else
      rows.push_back(row);
  }
  return "\nStages\n" + formatTable(rows, "<>>>>");
}

/// Short enough for a row; as pins, it finds the same plan again.
static std::string withoutStages(const planner::Layout &layout) {
  std::string text = toString(layout);
  return text.substr(0, text.find(",stages="));
}

static std::string comparisonSection(const std::string &title, double best,
                                     std::span<const Plan> plans) {
  Rows rows;
  for (const Plan &plan : plans)
    rows.push_back({withoutStages(plan.layout), formatSeconds(plan.stepSeconds),
                    formatPercent(plan.stepSeconds - best, best) + " slower",
                    formatBytes(plan.peakBytes())});
  return rows.empty() ? "" : "\n" + title + "\n" + formatTable(rows, "<>>>");
}

static std::string remedySection(const PlanReport &report) {
  Rows rows;
  for (const auto &[change, plan] : report.remedies)
    rows.push_back({change, withoutStages(plan.layout),
                    formatSeconds(plan.stepSeconds),
                    formatBytes(plan.peakBytes())});
  return rows.empty() ? "" : "\nWhat would fit\n" + formatTable(rows, "<<>>");
}

std::string toTable(const PlanReport &report) {
  double best = report.plan.stepSeconds;
  auto smaller = std::ranges::find_if(report.front, [&](const Plan &plan) {
    return plan.peakBytes() < report.plan.peakBytes();
  });
  return requestSection(report) + timeSection(report) + memorySection(report) +
         weightSection(report) + stageSection(report.plan) +
         comparisonSection("Runners-up", best, report.alternatives) +
         comparisonSection("With less memory", best,
                           {smaller, report.front.end()}) +
         remedySection(report);
}

} // namespace kerf::report
