#include "compiler/report/Sweep.h"

#include "compiler/report/Sentences.h"
#include "compiler/report/TextTable.h"
#include "passes/planner/input/Quantity.h"

#include <algorithm>
#include <cmath>

namespace kerf::report {

const PlanReport *Sweep::smallest() const {
  auto found = std::ranges::find_if(
      sizes, [](const PlanReport &size) { return size.plan.fits; });
  return found == sizes.end() ? nullptr : &*found;
}

double Sweep::speedupOf(const PlanReport &size) const {
  return smallest()->plan.stepSeconds / size.plan.stepSeconds;
}

double Sweep::efficiencyOf(const PlanReport &size) const {
  return speedupOf(size) * real(smallest()->cluster.devices) /
         real(size.cluster.devices);
}

std::string Sweep::verdict() const {
  const PlanReport *first = smallest(), &last = sizes.back();
  if (!first)
    return "None of these sizes fits: on " + last.cluster.name +
           " the closest plan is " + formatBytes(last.bytesOver()) +
           " over the limit.";
  constexpr double kGoodEfficiency = 0.8;
  const PlanReport *good = first;
  for (const PlanReport &size : sizes)
    if (size.plan.fits && efficiencyOf(size) >= kGoodEfficiency)
      good = &size;
  std::string text =
      "The smallest of these sizes that fits is " + first->cluster.name + ".";
  if (good == first)
    return text;
  return text + " The largest that keeps " + formatPercent(kGoodEfficiency, 1) +
         " of its efficiency is " + good->cluster.name + ", " +
         formatNumber(speedupOf(*good)) + " times as fast.";
}

static Words rowOf(const Sweep &sweep, const PlanReport &size) {
  const planner::Plan &plan = size.plan;
  Words row = {formatSeconds(plan.stepSeconds),
               formatNumber(sweep.speedupOf(size)),
               formatPercent(sweep.efficiencyOf(size), 1),
               formatPercent(size.utilisation(), 1)};
  Training training = size.trainingOf(plan);
  row.push_back(formatAmount(training.deviceHours));
  if (size.budget.tokens)
    row.push_back(formatDuration(training.seconds));
  if (training.cost)
    row.push_back(formatAmount(*training.cost));
  row.push_back(withoutStages(plan.layout));
  return row;
}

static std::string tableOf(const Sweep &sweep) {
  const PlanReport &first = sweep.sizes.front();
  Words heads = {"devices",    "step",    "speed-up",
                 "efficiency", "of peak", first.deviceWord() + "-hours"};
  if (first.budget.tokens)
    heads.emplace_back("time");
  if (first.budget.price)
    heads.emplace_back("cost");
  std::string alignment = std::string(heads.size(), '>') + "<";
  heads.emplace_back("layout");

  std::map<int64_t, Words> cells;
  auto remark = [&](const std::string &text) {
    Words row(heads.size() - 2, "-");
    row.push_back(text);
    return row;
  };
  for (const PlanReport &size : sweep.sizes)
    cells[size.cluster.devices] =
        size.plan.fits
            ? rowOf(sweep, size)
            : remark("does not fit: " + formatBytes(size.bytesOver()) +
                     " over");
  for (const auto &[devices, reason] : sweep.refusals)
    cells[devices] = remark(reason);
  std::vector<Words> rows = {heads};
  for (auto &[devices, row] : cells) {
    row.insert(row.begin(), std::to_string(devices));
    rows.push_back(row);
  }
  return formatTable(rows, alignment);
}

static std::string plotOf(const Sweep &sweep) {
  using Measure = std::function<double(const PlanReport &)>;
  auto bar = [&](const Measure &measure, const PlanReport &size) {
    constexpr double kWidth = 24;
    double most = 0;
    for (const PlanReport &other : sweep.sizes)
      most = std::max(most, other.plan.fits ? measure(other) : 0);
    return std::string(
        std::max<int64_t>(std::llround(kWidth * measure(size) / most), 1), '#');
  };
  std::vector<Words> rows = {{"devices", "step time", "efficiency",
                              sweep.sizes.front().deviceWord() + "-hours"}};
  for (const PlanReport &size : sweep.sizes)
    if (size.plan.fits)
      rows.push_back(
          {std::to_string(size.cluster.devices),
           bar([](const PlanReport &each) { return each.plan.stepSeconds; },
               size),
           bar([&](const PlanReport &each) { return sweep.efficiencyOf(each); },
               size),
           bar(
               [](const PlanReport &each) {
                 return each.trainingOf(each.plan).deviceHours;
               },
               size)});
  return rows.size() > 2 ? "\n" + formatTable(rows, "><<<") : "";
}

std::string toTable(const Sweep &sweep) {
  const PlanReport &first = sweep.sizes.front();
  const planner::Device &device = first.cluster.device;
  std::vector<Words> rows = {
      {"Model", first.modelName + ": " + describeModel(first)},
      {"Work", describeWork(first.workload)},
      {"Devices",
       device.name + ", " + formatBytes(device.memoryBytes) + " each"},
      {"Hours",
       "for " + formatAmount(first.trainingOf(first.plan).steps) + " steps"}};
  if (!std::ranges::all_of(sweep.sizes, &PlanReport::isComplete))
    rows.push_back({"", "the best found before the time limit"});
  return formatTable(rows, "<<", "") + "\n" + tableOf(sweep) + plotOf(sweep) +
         "\n" + wrap(sweep.verdict(), "");
}

} // namespace kerf::report
