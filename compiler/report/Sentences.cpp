#include "compiler/report/Sentences.h"

#include "compiler/report/TextTable.h"
#include "passes/planner/input/Quantity.h"

#include <algorithm>
#include <cmath>

using std::to_string;

namespace kerf::report {

using planner::Cluster;
using planner::Layout;
using planner::Plan;

/// A share of the step that is not worth a sentence.
static constexpr double kSlight = 0.01;

Reach reachOf(const Cluster &cluster, const Layout &layout,
              const AxisPart &part) {
  int64_t span = layout.mesh().strideOf(part) * part.size;
  auto leaves = [&](int64_t devices) {
    return part.size > 1 && layout.devices() > devices && devices % span != 0;
  };
  if (cluster.pod && leaves(cluster.devicesPerNode * cluster.pod->nodes))
    return Reach::Pods;
  return leaves(cluster.devicesPerNode) ? Reach::Network : Reach::Node;
}

std::string withoutStages(const Layout &layout) {
  std::string text = toString(layout);
  return text.substr(0, text.find(",stages="));
}

std::string describeModel(const PlanReport &report) {
  return formatCount(countParameters(report.weights)) + " parameters" +
         (report.layers > 1 ? ", " + counted(report.layers, "layer") : "");
}

std::string describeWork(const Workload &workload) {
  std::string text =
      workload.trains() ? "training with " + workload.optimizer : "forward";
  text += " in " + workload.dtype + ", batch " + to_string(workload.batch);
  if (workload.sequence)
    text += " x " + counted(workload.sequence, "token");
  return workload.framework == "kerf" ? text
                                      : text + ", under " + workload.framework;
}

std::string describeCluster(const Cluster &cluster) {
  std::string text = cluster.name + ": " + to_string(cluster.devices) + " x " +
                     cluster.device.name + ", " +
                     formatBytes(cluster.device.memoryBytes) + " each";
  if (int64_t nodes = ceilDiv(cluster.devices, cluster.devicesPerNode);
      nodes > 1)
    text += ", in " + counted(nodes, "node") + " with " +
            counted(cluster.networkCards, "network card") + " achieving " +
            formatNumber(cluster.network.bytesPerSecond / 1e9) + " GB/s";
  return text;
}

/// ` across nodes`, or nothing if there is only one.
static std::string whereOf(const Cluster &cluster, const Layout &layout,
                           const Axes &axes) {
  if (cluster.devices <= cluster.devicesPerNode)
    return "";
  Reach reach = Reach::Node;
  for (const AxisPart &part : axes)
    reach = std::max(reach, reachOf(cluster, layout, part));
  return std::array{" within a node", " across nodes",
                    " across pods"}[static_cast<size_t>(reach)];
}

/// What it is about a plan that gives rise to a term.
static std::string causeOf(Term term, const Cluster &cluster,
                           const Plan &plan) {
  const Layout &layout = plan.layout;
  AxisPart dp{kDataAxis, 1, layout.dp}, cp{kContextAxis, 1, layout.cp};
  auto where = [&](const Axes &axes) { return whereOf(cluster, layout, axes); };
  auto pin = [](const char *key, int64_t value) {
    return key + ("=" + to_string(value));
  };
  switch (term) {
  case Term::Kernels:
    return "the same work is done in smaller pieces, or on several devices at "
           "once";
  case Term::UnevenStages:
    return "one stage has more than its share of the model";
  case Term::IdleDevices:
    return "it leaves " + counted(layout.idle, "device") + " unused";
  case Term::Recomputation:
    return "recompute=" + nameOf(layout.recompute) +
           " repeats forward work to save memory";
  case Term::Optimizer:
    return layout.zero >= 2
               ? pin("zero", layout.zero) + " adds up each micro-batch's "
                                            "gradients in a pass of its own"
           : layout.zero == 0 && layout.dp * layout.cp > 1
               ? "under zero=0 every replica updates all of its weights"
               : "a device updates " +
                     formatBytes(plan.busiest().memory.weightBytes) +
                     " of weights";
  case Term::Tensor:
    return pin("tp", layout.tp) + " exchanges the pieces of its products" +
           where({{kTensorAxis, 1, layout.tp}});
  case Term::Context:
    return pin("cp", layout.cp) + " gathers the rest of the sequence" +
           where({cp});
  case Term::Experts:
    return pin("ep", layout.ep) + " sends tokens to their experts" +
           where(layout.expertAxes());
  case Term::Replicas:
    return "the model mixes rows that lie on different replicas" + where({dp});
  case Term::Zero:
    return pin("zero", layout.zero) +
           (layout.zero == 3 ? " gathers weights" : " scatters gradients") +
           where(layout.zeroAxes()) + " for " +
           (plan.microBatches > 1 ? "each of " : "") +
           counted(plan.microBatches, "micro-batch");
  case Term::Gradients:
    return layout.dp * layout.cp > 1
               ? to_string(layout.dp * layout.cp) +
                     " replicas combine their updates" + where({dp, cp})
               : "several devices hold some of the same weights";
  case Term::Messages:
    return counted(layout.parts(), layout.chunks > 1 ? "chunk" : "stage") +
           " hand on activations" + where({{kStageAxis, 1, layout.pp}});
  case Term::Bubble:
    break;
  }
  return counted(layout.pp, "stage") + " fill and drain around " +
         counted(plan.microBatches, "micro-batch");
}

/// The terms that exceed `leastSeconds`, the largest first.
static std::vector<TermName> largestOf(const Terms &terms,
                                       double leastSeconds) {
  std::vector<TermName> names;
  for (const TermName &name : kTermNames)
    if (terms[name.term] > leastSeconds)
      names.push_back(name);
  std::ranges::stable_sort(names, std::greater(), [&](const TermName &name) {
    return terms[name.term];
  });
  return names;
}

static std::string describeMemory(const Plan &plan, const Cluster &cluster) {
  const planner::Memory &memory = plan.fullest().memory;
  auto [bytes, kind] = std::max<std::pair<int64_t, std::string>>(
      {{memory.weightBytes, "weights"},
       {memory.gradientBytes, "gradients"},
       {memory.optimizerBytes, "the optimizer's state"},
       {memory.activationBytes, "activations"},
       {memory.reservedBytes, "the reserve for driver and libraries"}});
  int64_t limit = cluster.device.memoryBytes, peak = plan.peakBytes();
  return (plan.fits ? "The fullest device holds " + formatBytes(peak) +
                          " of its " + formatBytes(limit)
                    : "It does not fit: the fullest device needs " +
                          formatBytes(peak) + ", " + formatBytes(peak - limit) +
                          " more than it has") +
         ". The largest part is " + kind + ", " + formatBytes(bytes) + ".";
}

Words describeLimits(const PlanReport &report, const ExplainedPlan &explained) {
  const auto &[plan, terms] = explained;
  double kernelSeconds = terms[Term::Kernels];
  Words sentences = {"The model's own kernels take " +
                     formatPercent(kernelSeconds, plan.stepSeconds) +
                     " of the step"};
  if (report.flops > 0)
    sentences[0] += ", at " +
                    formatPercent(report.utilisation(kernelSeconds), 1) +
                    " of peak FLOP/s";
  sentences[0] += ".";

  constexpr size_t kMostLosses = 3;
  Terms losses = terms;
  losses[Term::Kernels] = 0;
  std::vector<TermName> largest = largestOf(losses, kSlight * plan.stepSeconds);
  for (size_t i = 0; i < std::min(largest.size(), kMostLosses); ++i) {
    Term term = largest[i].term;
    sentences.push_back((i == 0 ? "The largest overhead is " : "Next is ") +
                        std::string(largest[i].words) + ", " +
                        formatSeconds(terms[term]) + " (" +
                        formatPercent(terms[term], plan.stepSeconds) +
                        "): " + causeOf(term, report.cluster, plan) + ".");
  }
  if (largest.empty())
    sentences[0] +=
        " Nothing else costs " + formatPercent(kSlight, 1) + " of it.";
  sentences.insert(plan.fits ? sentences.end() : sentences.begin(),
                   describeMemory(plan, report.cluster));
  return sentences;
}

/// The largest of `differences`, with the second if that counts beside it.
static std::string
listDifferences(const Terms &differences, const std::string &word,
                const std::function<std::string(Term)> &remark) {
  std::vector<TermName> largest =
      largestOf(differences, std::ranges::max(differences.seconds) / 4);
  Words parts;
  for (size_t i = 0; i < std::min<size_t>(largest.size(), 2); ++i)
    parts.push_back(formatSeconds(differences[largest[i].term]) + " " + word +
                    " on " + largest[i].words + remark(largest[i].term));
  return joinWords(parts, " and ");
}

std::string compare(const PlanReport &report, const ExplainedPlan &other) {
  const Plan &plan = other.plan;
  double seconds = report.plan.stepSeconds, excess = plan.stepSeconds - seconds;
  Terms more, less;
  for (const TermName &name : kTermNames) {
    more[name.term] = other.terms[name.term] - report.terms[name.term];
    less[name.term] = -more[name.term];
  }
  double most = std::ranges::max(more.seconds),
         least = std::ranges::max(less.seconds);
  std::string losses = listDifferences(
                  more, "more",
                  [&](Term term) {
                    return " (" + causeOf(term, report.cluster, plan) + ")";
                  }),
              gains = listDifferences(less, "less", [](Term) { return ""; });

  constexpr double kTie = 5e-4;
  std::string text;
  if (std::max({most, least, std::abs(excess)}) < kTie * seconds)
    text = "As fast, to within 0.1%.";
  else if (excess >= 0)
    text =
        (excess < kTie * seconds ? "As fast, to within 0.1%"
                                 : formatPercent(excess, seconds) + " slower") +
        ": it spends " + losses +
        (least > most / 4 ? ", though " + gains : "") + ".";
  else
    text = "Takes " + formatPercent(-excess, seconds) +
           " less time: it spends " + gains +
           (most > least / 4 ? ", though " + losses : "") + ".";

  int64_t peak = plan.peakBytes(), saved = report.plan.peakBytes() - peak;
  if (!plan.fits)
    return text + " It does not fit: it needs " + formatBytes(peak) + ", " +
           formatBytes(peak - report.cluster.device.memoryBytes) +
           " over the limit.";
  return saved * 10 > peak
             ? text + " It needs " + formatBytes(saved) + " less memory."
             : text;
}

std::string describeTraining(const PlanReport &report, const Plan &plan) {
  Training training = report.trainingOf(plan);
  std::string text =
      formatAmount(training.tokens) +
      (report.workload.sequence ? " tokens are " : " rows are ") +
      formatAmount(training.steps) +
      (training.steps == 1 ? " step: " : " steps: ") +
      formatDuration(training.seconds) + " and " +
      formatAmount(training.deviceHours) + " " + report.deviceWord() + "-hours";
  if (training.cost)
    text += ", which cost " + formatAmount(*training.cost) + " at " +
            formatNumber(report.budget.price.value_or(0)) + " an hour";
  return text + ".";
}

} // namespace kerf::report
