// The search against brute force, on seeded random models and clusters.

#include "passes/planner/search/Search.h"
#include "compiler/driver/Compilation.h"
#include "compiler/driver/ScratchFolder.h"
#include "passes/planner/cost/FrameworkRules.h"
#include "passes/planner/cost/Simulation.h"
#include "passes/planner/search/Bounds.h"
#include "passes/planner/search/Candidate.h"
#include "passes/planner/search/Layouts.h"
#include "passes/planner/search/Relaxations.h"
#include "passes/planner/search/StageCut.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <fstream>
#include <random>

using namespace kerf;
using namespace kerf::planner;

namespace {

constexpr double kRounding = 1 + 1e-6;

/// Every way to share out `layers` among `parts`.
std::vector<std::vector<int64_t>> allCuts(int64_t layers, int64_t parts) {
  if (parts == 1)
    return {{layers}};
  std::vector<std::vector<int64_t>> cuts;
  for (int64_t last = 1; last <= layers - parts + 1; ++last)
    for (std::vector<int64_t> &cut : allCuts(layers - last, parts - 1))
      cuts.emplace_back(std::move(cut)).push_back(last);
  return cuts;
}

enum class Model : uint8_t {
  Shallow,
  /// With more layers and micro-batches, under fewer meshes.
  Deep,
  Experts,
};

class SearchTest : public testing::TestWithParam<std::tuple<Model, unsigned>> {
protected:
  void SetUp() override {
    Model model = std::get<Model>(GetParam());
    bool isDeep = model == Model::Deep;
    int64_t heads = pick({2, 4, 6});
    std::string config = folder.file("config.json");
    std::ofstream(config) << std::format(
        R"({{"model_type": {}, "num_hidden_layers": {}, "vocab_size": {},
            "hidden_size": {}, "intermediate_size": {}, "num_attention_heads": {},
            "num_key_value_heads": 2, "tie_word_embeddings": {}}})",
        model == Model::Experts ? R"("mixtral", "num_local_experts": 4)"
                                : R"("llama")",
        isDeep ? pick({7, 8}) : pick({3, 4}), pick({999, 32000}),
        heads * pick({128, 512}), pick({1000, 8192}), heads,
        pick({false, true}));
    Workload workload;
    workload.batch = pick({4, 6, 8}) * (isDeep ? 2 : 1);
    workload.sequence = pick({512, 4096});
    workload.dtype = "bf16";
    workload.mode = pick({"train", "train", "train", "forward"});
    workload.framework =
        pick({"kerf", "kerf", "kerf", "megatron", "nanotron", "fsdp"});
    if (isDeep)
      pins = parsePins("tp=1,cp=1");
    if (model == Model::Experts) {
      workload.framework = "kerf";
      pins.ep = 2;
    }
    program = driver::Compilation(import::findModel(config), workload)
                  .program(pins.ep.value_or(1));

    cluster = readCluster(
        std::format("{}:{}", pick({"h100", "l40s"}), pick({4, 4, 5, 6})));
    cluster.devicesPerNode = pick({2, 3, 8});
    // From roomy to tight.
    int64_t reserved = cluster.device.reservedBytes;
    Plan roomy = search(program, cluster, pins).ranked.front();
    cluster.device.memoryBytes =
        reserved + (roomy.peakBytes() - reserved) * pick({20, 9, 7, 5}) / 10;
  }

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[random() % values.size()];
  }

  /// The least time of a variant over its cuts and kept layers, if any fits.
  std::optional<double> bruteForce(const PricedChain &chain, Layout layout) {
    std::optional<double> least;
    const SlottedTimetable &timetable =
        timetables.of(pipelineOf(chain.prices, layout));
    for (std::vector<int64_t> &cut :
         allCuts(program.layers(), layout.parts())) {
      // Chunks are cut evenly.
      if (layout.chunks > 1 &&
          !std::ranges::count(listEvenCuts(program, layout.parts()), cut))
        continue;
      int64_t most =
          layout.recompute == Recompute::None ? 1 : std::ranges::max(cut);
      layout.stages = std::move(cut);
      for (layout.kept = 0; layout.kept < most; ++layout.kept)
        if (Plan plan = Simulation(chain, layout).play(timetable);
            plan.fits && !whyCannotRun(program, layout))
          least = std::min(least.value_or(plan.stepSeconds), plan.stepSeconds);
    }
    return least;
  }

  std::mt19937 random{std::get<unsigned>(GetParam())};
  driver::ScratchFolder folder;
  Program program;
  Cluster cluster;
  Pins pins;
  Timetables timetables;
};

TEST_P(SearchTest, NoBoundOverestimatesAndNoLayoutIsFaster) {
  Placements placements(program);
  Relaxations relaxations(program, cluster, pins, placements);
  Bounds bounds(program, cluster, pins, placements);
  std::optional<double> fastest;
  for (int64_t used : listDeviceCounts(program, cluster, pins))
    for (const Layout &layout : listLayouts(program, cluster, pins, used)) {
      if (whyCannotRun(program, layout))
        continue;
      Candidate candidate(program, cluster, layout, placements);
      LeastTimes least = candidate.placement.least;
      while (relaxations.refine(layout)) {
      }
      ASSERT_LE(relaxations.leastTimes(layout).seconds,
                least.seconds * kRounding)
          << toString(layout);

      std::vector<Variant> listed = bounds.listVariants(
          layout, least, {INFINITY, cluster.device.memoryBytes});
      for (auto [schedule, chunks] : listSchedules(program, layout, pins))
        for (auto [zero, replicas] :
             listZeroStages(program, cluster, layout, pins))
          for (Recompute recompute : listRecomputations(program, pins)) {
            Layout whole =
                Variant{0, schedule, chunks, zero, replicas, recompute}.applyTo(
                    layout);
            std::optional<double> seconds =
                bruteForce(*candidate.chain(0), whole);
            if (!seconds)
              continue;
            auto variant = std::ranges::find_if(listed, [&](auto &other) {
              return other.applyTo(layout) == whole;
            });
            ASSERT_NE(variant, listed.end()) << toString(whole);
            ASSERT_LE(std::max({variant->leastSeconds,
                                bounds.leastSeconds(layout, *variant,
                                                    candidate.chain(0)->chain,
                                                    cluster.device.memoryBytes),
                                bounds.roughSeconds(layout, least.seconds),
                                relaxations.leastStepSeconds(used)}),
                      *seconds * kRounding)
                << toString(whole);
            fastest = std::min(fastest.value_or(*seconds), *seconds);
          }
    }

  SearchResult result = search(program, cluster, pins, {.count = 3});
  const Plan &best = result.ranked.front();
  if (!fastest)
    return;
  ASSERT_TRUE(best.fits);
  EXPECT_LE(best.stepSeconds, *fastest * kRounding) << toString(best.layout);
  EXPECT_NEAR(estimate(program, cluster, pinAll(best.layout)).stepSeconds,
              best.stepSeconds, best.stepSeconds * 1e-9);
}

TEST_P(SearchTest, TheFrontTradesTimeForMemoryAndIsTheSameEachTime) {
  SearchOptions options{.wantsWholeFront = true};
  SearchResult first = search(program, cluster, pins, options);
  SearchResult again = search(program, cluster, pins, options);
  ASSERT_EQ(first.front.size(), again.front.size());
  ASSERT_EQ(first.front.empty(), !first.ranked.front().fits);
  for (size_t i = 0; i < first.front.size(); ++i) {
    EXPECT_EQ(first.front[i].layout, again.front[i].layout);
    EXPECT_EQ(whyCannotRun(program, first.front[i].layout), std::nullopt);
    if (i == 0)
      continue;
    EXPECT_GE(first.front[i].stepSeconds, first.front[i - 1].stepSeconds);
    EXPECT_LT(first.front[i].peakBytes(), first.front[i - 1].peakBytes());
  }
}

TEST(StepBound, CountsOnNoWaitThatATimetableHides) {
  using enum ScheduleKind;
  using enum Timetable::Event;
  for (ScheduleKind kind : {OneFOneB, ZeroBubble})
    for (int64_t stages = 2; stages <= 7; ++stages)
      for (int64_t microBatches = 1; microBatches <= 16; ++microBatches) {
        Pipeline pipeline{kind, stages, 1, microBatches, true, true};
        Timetable timetable(pipeline);
        for (int64_t stage = 0; stage < stages; ++stage) {
          std::map<Timetable::Event, double> hidden;
          for (const Timetable::Step &step : timetable.stepsOf(stage))
            for (const Timetable::Entry &entry : step.entries)
              hidden[entry.event] += step.isBesideNext / real(microBatches);
          ASSERT_LE(hidden[ReceiveForward] +
                        blockingShare(pipeline, Phase::Forward),
                    kRounding);
          ASSERT_LE(hidden[ReceiveBackward] +
                        blockingShare(pipeline, Phase::Backward),
                    kRounding);
        }
      }
}

INSTANTIATE_TEST_SUITE_P(Seeds, SearchTest,
                         testing::Combine(testing::Values(Model::Shallow),
                                          testing::Range(0U, 10U)));
// Cards that outrun a node's links, and a host that sets the pace.
INSTANTIATE_TEST_SUITE_P(Odd, SearchTest,
                         testing::Combine(testing::Values(Model::Shallow),
                                          testing::Values(21U, 24U, 37U)));
INSTANTIATE_TEST_SUITE_P(Other, SearchTest,
                         testing::Combine(testing::Values(Model::Deep,
                                                          Model::Experts),
                                          testing::Range(0U, 4U)));

} // namespace
