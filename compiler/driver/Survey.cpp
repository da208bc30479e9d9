#include "compiler/driver/Survey.h"

#include "compiler/driver/ExpertSearch.h"
#include "compiler/driver/Planning.h"
#include "compiler/report/Replay.h"
#include "passes/planner/cost/FrameworkRules.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/ResolvePins.h"
#include "passes/planner/search/Variants.h"
#include "runtime/format/Error.h"

#include <set>

namespace kerf::driver {

using namespace planner;

/// Unless `--time-limit` says otherwise, for each of the survey's two searches.
static constexpr std::chrono::seconds kPatience(30);

/// A plan's mesh and placement, under each ZeRO stage and recomputation, with
/// its own schedule and with the one that holds least.
static void addLeanerVariants(const Program &program, const Request &request,
                              const Plan &plan, Timetables &timetables,
                              std::vector<Plan> &plans) {
  const Cluster &cluster = request.cluster;
  Pins pins = addImpliedPins(program, request.pins);
  pins.kept = pins.kept.value_or(0);
  report::PlacedModel model(program, cluster, plan);
  Layout layout = plan.layout;
  layout.kept = *pins.kept;
  layout.stages = pins.stages.value_or(std::vector<int64_t>());
  for (auto [schedule, chunks] :
       std::set{listSchedules(program, layout, pins).front(),
                std::pair(layout.schedule, layout.chunks)})
    for (auto [zero, replicas] : listZeroStages(program, cluster, layout, pins))
      for (Recompute recompute : listRecomputations(program, pins)) {
        Layout variant =
            Variant{0, schedule, chunks, zero, replicas, recompute}.applyTo(
                layout);
        if (whyCannotRun(program, variant))
          continue;
        if (std::optional<Plan> leaner =
                priceVariant(model.priced, variant, pins, timetables,
                             {INFINITY, plan.peakBytes() - 1})
                    .fastest)
          plans.push_back(std::move(*leaner));
      }
}

report::Survey survey(const Flags &flags, Request request,
                      const Compilation &compilation,
                      const report::PlanReport &report, bool wasSearched) {
  report::Survey survey;
  survey.wasSearched = wasSearched;
  if (!wasSearched)
    request.pins = {};
  survey.hasPins = request.pins != Pins();
  if (wasSearched && !report.plan.fits)
    return survey;

  auto deadline = [&] {
    return deadlineOf(flags).value_or(std::chrono::steady_clock::now() +
                                      kPatience);
  };
  // A small cluster has so few layouts that all can be priced.
  auto count = static_cast<size_t>(
      std::max<int64_t>(flags.top, request.cluster.devices <= 64 ? 1000 : 100));
  SearchResult found;
  try {
    found = searchEachEp(compilation, request.cluster, request.pins,
                         {count, false, deadline()});
  } catch (const InputError &) {
    // An estimate may be for a framework that can run no layout of this model.
    return survey;
  }
  survey.isComplete = found.isComplete;
  if (!found.ranked.front().fits)
    return survey;
  survey.isWhole = found.ranked.size() < count;
  survey.fastest = std::move(found.ranked);

  std::vector<Plan> priced = report.front;
  for (const std::vector<Plan> *plans : {&survey.fastest, &found.front})
    priced.insert(priced.end(), plans->begin(), plans->end());
  Timetables timetables;
  // What is lean already is the likeliest to become the leanest.
  for (const Plan &plan : frontOf(priced))
    addLeanerVariants(compilation.program(plan.layout.ep), request, plan,
                      timetables, priced);
  survey.front = frontOf(std::move(priced));

  if (wasSearched) {
    request.cluster.device.memoryBytes *= 2;
    SearchResult roomier = searchEachEp(compilation, request.cluster,
                                        request.pins, {1, false, deadline()});
    if (roomier.isComplete)
      survey.withTwiceTheMemory = std::move(roomier.ranked.front());
  }
  return survey;
}

} // namespace kerf::driver
