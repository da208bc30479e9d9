#include "compiler/report/PlanReport.h"

#include "compiler/report/Sentences.h"
#include "compiler/report/TextTable.h"
#include "passes/planner/input/Quantity.h"
#include "runtime/format/Placement.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace kerf::report {

using planner::Plan;
using Rows = std::vector<Words>;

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
  Rows rows = {{"Model", report.modelName + ": " + describeModel(report)},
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
  double rate = report.tokensInStep() / plan.stepSeconds;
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

static std::string limitSection(const PlanReport &report) {
  std::string text = "\nWhat limits it\n";
  for (const std::string &sentence :
       describeLimits(report, {report.plan, report.terms}))
    text += wrap(sentence);
  return report.budget.tokens ? text + "\nThe whole run\n" +
                                    wrap(describeTraining(report, report.plan))
                              : text;
}

static Words headline(const Plan &plan) {
  return {withoutStages(plan.layout), formatSeconds(plan.stepSeconds),
          formatBytes(plan.peakBytes())};
}

static std::string runnerUpSection(const PlanReport &report) {
  Rows rows;
  for (const ExplainedPlan &other : report.alternatives)
    rows.push_back(headline(other.plan));
  Words lines = split(formatTable(rows, "<>>"), '\n');
  std::string text;
  for (size_t i = 0; i < rows.size(); ++i)
    text += "  " + lines[i] + "\n" +
            wrap(compare(report, report.alternatives[i]), "      ");
  return rows.empty() ? "" : "\nRunners-up\n" + text;
}

static std::string frontSection(const PlanReport &report) {
  double best = report.plan.stepSeconds;
  Rows rows;
  for (const Plan &plan : report.front)
    if (plan.peakBytes() < report.plan.peakBytes())
      rows.emplace_back(headline(plan))
          .push_back(formatPercent(plan.stepSeconds - best, best) + " slower");
  return rows.empty() ? "" : "\nWith less memory\n" + formatTable(rows, "<>>>");
}

static std::string againstSection(const PlanReport &report) {
  if (!report.against)
    return "";
  const auto &[plan, terms] = *report.against;
  auto row = [](const std::string &name, double ours, double theirs) -> Words {
    return {name, formatSeconds(ours), formatSeconds(theirs),
            (theirs < ours ? "-" : "+") +
                formatSeconds(std::abs(theirs - ours))};
  };
  Rows rows = {{"", "this plan", "that layout", "difference"}};
  for (const TermName &name : kTermNames)
    if (report.terms[name.term] + terms[name.term] > 0)
      rows.push_back(
          row(name.words, report.terms[name.term], terms[name.term]));
  rows.push_back(row("step", report.plan.stepSeconds, plan.stepSeconds));
  rows.push_back({"memory", formatBytes(report.plan.peakBytes()),
                  formatBytes(plan.peakBytes())});
  return "\nAgainst " + withoutStages(plan.layout) + ": this plan is " +
         formatNumber(plan.stepSeconds / report.plan.stepSeconds) +
         " times as fast\n" + formatTable(rows, "<>>>") +
         wrap("That layout: " + compare(report, *report.against) +
              (report.budget.tokens
                   ? " With it, " + describeTraining(report, plan)
                   : ""));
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
  return requestSection(report) + timeSection(report) + memorySection(report) +
         limitSection(report) + weightSection(report) +
         stageSection(report.plan) + runnerUpSection(report) +
         frontSection(report) + againstSection(report) + remedySection(report);
}

} // namespace kerf::report
