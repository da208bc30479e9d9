// Prices one whole step, by playing its timetable.

#ifndef KERF_PASSES_PLANNER_COST_SIMULATION_H
#define KERF_PASSES_PLANNER_COST_SIMULATION_H

#include "passes/planner/cost/Timetables.h"

namespace kerf::planner {

/// The runtime's scalars and the step's set-up, on each device.
int64_t overheadBytes(const PriceList &prices);

Pipeline pipelineOf(const PriceList &prices, const Layout &layout);

struct BlockPlace {
  int64_t part = 0;
  Recompute recompute = Recompute::None;
};
/// Where each block runs under a layout that has its `stages`, and how.
std::vector<BlockPlace> placeBlocks(const Program &program,
                                    const Layout &layout);

/// How a step was played, for those who explain it.
struct Recording {
  /// Up to the end of each stage's timetable. Its updates follow.
  std::vector<PlayedSpan> spans;
  /// One micro-batch in each part, with what ZeRO moves for it.
  std::vector<BlockCost> parts;
};

class Simulation {
public:
  /// `layout` differs from the chain's only in keys that leave ops as they are
  /// cut, and has its `stages`.
  Simulation(const PricedChain &priced, const Layout &layout);

  /// Never more than what `play` finds.
  double leastSeconds() const;
  int64_t peakBytes(const SlottedTimetable &timetable) const;
  Plan play(const SlottedTimetable &timetable,
            Recording *recording = nullptr) const;

private:
  struct Part {
    size_t begin = 0, end = 0;
    BlockCost blocks;
    Boundary before, after;
    Price sendForward, sendBackward;
  };
  /// A trained bucket that a stage holds.
  struct Held {
    int bucket = 0;
    /// How long before the end of the stage's work its gradient is complete.
    double leadSeconds = 0;
  };
  struct Stage {
    Memory state;
    /// For whole buckets in transit.
    int64_t gatheredBytes = 0, unscatteredBytes = 0;
  };

  /// What ZeRO moves for one block in one phase.
  struct Transit {
    Price gather, scatter;
    int64_t weightBytes = 0, gradientBytes = 0;
  };

  void addParts();
  Transit transitOf(const Chain::Link &link, Phase phase) const;
  Price messagePrice(int64_t fromPart, int64_t toPart, int64_t bytes) const;
  double exposedSeconds(double laneSeconds, double hidingSeconds) const;
  int64_t savedBytesOf(int64_t stage, const SlottedTimetable &timetable) const;
  void addZeroTraffic(Part &part, Stage &stage, Phase phase) const;
  void addBuckets();
  std::vector<Held> trainedBucketsOf(int64_t stage) const;
  Memory memoryOf(int64_t stage, const SlottedTimetable &timetable) const;
  double finish(std::vector<double> clocks, std::vector<Price> &totals) const;

  const Chain &chain;
  const PriceList &prices;
  const Framework &framework;
  Layout layout;
  Pipeline pipeline;
  const std::vector<BucketCost> &bucketCosts;
  std::vector<const Chain::Link *> links;
  std::vector<Part> parts;
  std::vector<Stage> stages;
  /// The trained buckets that several stages hold, and those stages.
  std::map<int, std::vector<int64_t>> ties;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_SIMULATION_H
