// `kerf plan` and `kerf estimate`, with the flags that ask more of their
// answer.

#include "compiler/driver/Commands.h"
#include "compiler/driver/Console.h"
#include "compiler/driver/Planning.h"
#include "compiler/driver/Survey.h"
#include "compiler/report/Timeline.h"
#include "passes/planner/input/JsonObject.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <set>

namespace kerf::driver {

using report::PlanReport;

/// A number, and what follows it.
static std::pair<double, std::string> splitNumber(const std::string &text) {
  double value = NAN;
  const char *end = text.data() + text.size();
  const char *rest = std::from_chars(text.data(), end, value).ptr;
  return {value, lowercase(trim({rest, end}))};
}

static double readTokens(const std::string &text) {
  constexpr double kMostTokens = 1e18;
  const std::map<std::string, double> scales = {
      {"", 1}, {"k", 1e3}, {"m", 1e6}, {"b", 1e9}, {"g", 1e9}, {"t", 1e12}};
  auto [value, suffix] = splitNumber(text);
  double tokens =
      scales.contains(suffix) ? std::round(value * scales.at(suffix)) : 0;
  if (std::isnan(tokens) || tokens < 1 || tokens > kMostTokens)
    throw InputError(
        "--tokens " + text +
        " needs a number from 1 to 1e18, such as 500M, 300B or 1.4T");
  return tokens;
}

static double readPrice(const std::string &text) {
  constexpr double kMostPrice = 1e9;
  auto [price, rest] = splitNumber(text.substr(text.starts_with('$')));
  if (!rest.empty() || std::isnan(price) || price < 0 || price > kMostPrice)
    throw InputError("--price " + text +
                     " needs what one device costs for an hour, in any "
                     "currency, such as 2.50");
  return price;
}

static report::Budget readBudget(const Flags &flags) {
  report::Budget budget;
  if (flags.tokens)
    budget.tokens = readTokens(*flags.tokens);
  if (flags.price)
    budget.price = readPrice(*flags.price);
  return budget;
}

static report::ModelParts partsOf(const Compilation &compilation) {
  report::ModelParts parts{[&](int64_t ep) -> const planner::Program & {
                             return compilation.program(ep);
                           },
                           {}};
  for (const report::ParameterView &parameter : compilation.parameters())
    parts.parameterNames.push_back(parameter.name);
  return parts;
}

static std::optional<report::ExplainedPlan>
priceAgainst(const Flags &flags, Request request,
             const Compilation &compilation) {
  if (!flags.against)
    return std::nullopt;
  try {
    request.pins = planner::parsePins(*flags.against);
    PlanReport theirs = estimatePlan(request, compilation);
    return report::ExplainedPlan{theirs.plan, theirs.terms};
  } catch (const InputError &error) {
    throw InputError(std::string("--against: ") + error.what());
  }
}

static int answer(const Flags &flags, bool searches) {
  Request request = readRequest(flags);
  report::Budget budget = readBudget(flags);
  checkOutputs(flags, request);
  Compilation compilation(request.model, request.workload);
  std::optional<report::ExplainedPlan> against =
      priceAgainst(flags, request, compilation);
  PlanReport report = searches
                          ? searchPlans(flags, request, compilation, flags.top)
                          : estimatePlan(request, compilation);
  report.against = std::move(against);
  report.budget = budget;

  // These show why nothing fits, too.
  if (!flags.trace.empty())
    writeTextFile(flags.trace, toTraceFile(report::Replay(
                                   compilation.program(report.plan.layout.ep),
                                   request.cluster, report.plan)));
  if (!flags.report.empty())
    writeTextFile(flags.report,
                  toPage(report,
                         survey(flags, request, compilation, report, searches),
                         partsOf(compilation)));
  if (searches)
    requireFit(flags, report);
  if (!flags.output.empty())
    writeTextFile(flags.output, toText(toJson(report)));
  printNotes(flags, request, compilation.asksForDropout());
  printReport(flags, report);
  return 0;
}

/// For `h100:8..48`: `h100:8`, `h100:16`, `h100:32` and `h100:48`. Nothing if
/// the flag names one cluster.
static Words listSizes(const std::string &spec) {
  Words parts = split(spec, ':');
  if (parts.size() != 2 || spec.find('/') != std::string::npos ||
      spec.ends_with(".json") ||
      (parts[1].find("..") == std::string::npos &&
       parts[1].find(',') == std::string::npos))
    return {};
  std::set<int64_t> counts;
  for (const std::string &range : split(parts[1], ',')) {
    size_t dots = range.find("..");
    int64_t first = parseInteger(range.substr(0, dots)).value_or(0),
            last = dots == std::string::npos
                       ? first
                       : parseInteger(range.substr(dots + 2)).value_or(0);
    if (first < 1 || last < first || last > planner::kMostDevices)
      throw InputError("--cluster " + spec + " needs sizes from 1 to " +
                       std::to_string(planner::kMostDevices) +
                       ", the smaller first, as in " + parts[0] +
                       ":8..512 or " + parts[0] + ":24,48,96");
    for (; first < last; first *= 2)
      counts.insert(first);
    counts.insert(last);
  }
  constexpr size_t kMostSizes = 64;
  if (counts.size() > kMostSizes)
    throw InputError("--cluster has " + std::to_string(counts.size()) +
                     " sizes; give up to " + std::to_string(kMostSizes));
  Words specs;
  for (int64_t count : counts)
    specs.push_back(parts[0] + ":" + std::to_string(count));
  return specs;
}

static int compareSizes(Flags flags, const Words &specs) {
  for (auto [isGiven, flag] : {std::pair{!flags.output.empty(), "-o"},
                               {!flags.trace.empty(), "--trace"},
                               {flags.against.has_value(), "--against"},
                               {flags.front, "--front"}})
    if (isGiven)
      throw InputError(
          std::string(flag) +
          " is for one cluster, not for several sizes; use --cluster " +
          specs.back());
  flags.cluster = specs.front();
  Request request = readRequest(flags);
  report::Budget budget = readBudget(flags);
  checkOutputs(flags, request);
  Compilation compilation(request.model, request.workload);

  report::Sweep sweep;
  for (const std::string &spec : specs) {
    request.cluster = planner::readCluster(spec, flags.network, flags.memory);
    Deadline deadline = deadlineOf(flags);
    try {
      sweep.sizes.push_back(
          searchPlans(request, compilation, {.deadline = deadline}));
      sweep.sizes.back().budget = budget;
    } catch (const InputError &error) {
      sweep.refusals[request.cluster.devices] = error.what();
    }
  }
  if (sweep.sizes.empty())
    throw InputError(sweep.refusals.rbegin()->second);

  if (!flags.report.empty())
    writeTextFile(flags.report, toPage(sweep, partsOf(compilation)));
  print(flags.json ? toText(toJson(sweep)) : toTable(sweep));
  if (!sweep.smallest())
    throw Failure("nothing fits on any of these sizes; for what would, plan "
                  "with --cluster " +
                  sweep.sizes.back().cluster.name);
  printNotes(flags, request, compilation.asksForDropout());
  return 0;
}

int planCommand(const Flags &flags) {
  Words specs = listSizes(flags.cluster.value_or(""));
  return specs.empty() ? answer(flags, /*searches=*/true)
                       : compareSizes(flags, specs);
}

int estimateCommand(const Flags &flags) {
  return answer(flags, /*searches=*/false);
}

} // namespace kerf::driver
