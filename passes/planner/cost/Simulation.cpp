#include "passes/planner/cost/Simulation.h"
#include "passes/lower/Arena.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace kerf::planner {

std::vector<int64_t> stagesOfBlocks(const Program &program,
                                    const std::vector<int64_t> &layers) {
  std::vector<int64_t> stages;
  int64_t stage = 0, taken = 0;
  for (const Block &block : program.blocks) {
    if (block.isLayer && ++taken > layers[stage]) {
      ++stage;
      taken = 1;
    }
    stages.push_back(stage);
  }
  return stages;
}

const Strategy &choiceOf(const Program &program, const Parameter &parameter,
                         const std::vector<Strategy> &choices) {
  static const Strategy kWhole;
  return parameter.uses.empty()
             ? kWhole
             : choices[program.ops[parameter.uses.front().op].decision];
}

namespace {

using Event = Timetable::Event;

/// The runtime's scalars: indices, the learning rate, the loss. An index on the
/// batch's axes takes a slot more for each micro-batch.
constexpr int64_t kScalarBytes = 4096;

struct Stage {
  BlockCost blocks;
  /// Towards the next stage.
  Boundary boundary;
  Price update, messages;
  Memory memory;
  double clock = 0;
};

class Simulation {
public:
  Simulation(const PriceList &prices, const Layout &layout,
             const Timetable &timetable)
      : prices(prices), program(prices.program), timetable(timetable),
        stages(layout.pp), stageOf(stagesOfBlocks(program, layout.stages)) {}

  void addBlocks(const ChainCost &chain) {
    for (size_t i = 0; i < stageOf.size(); ++i) {
      const BlockCost &block = chain.blocks[i];
      BlockCost &sum = stages[stageOf[i]].blocks;
      sum.forward += block.forward;
      sum.backward += block.backward;
      sum.savedBytes += block.savedBytes;
      sum.portBytes += block.portBytes;
      sum.temporaryBytes = std::max(sum.temporaryBytes, block.temporaryBytes);
      stages[stageOf[i]].boundary = chain.boundaries[i];
    }
  }

  void addParameters(const std::vector<Strategy> &choices) {
    // The layers' parameters repeat.
    std::map<int, std::pair<Memory, Price>> known;
    for (const Parameter &parameter : program.parameters) {
      std::set<int64_t> holders;
      for (const Parameter::Use &use : parameter.uses)
        holders.insert(stageOf[use.block]);
      const Strategy &choice = choiceOf(program, parameter, choices);
      auto price = [&] {
        return std::pair(prices.memoryOf(parameter, choice),
                         prices.updatePrice(parameter, choice,
                                            {holders.begin(), holders.end()}));
      };
      int key = parameter.uses.size() == 1 ? parameter.uses.front().op : -1;
      if (key < 0 || !known.contains(key))
        known[key] = price();
      const auto &[memory, update] = known[key];

      if (holders.size() > 1 && parameter.isTrained)
        ties.insert(holders);
      if (holders.empty())
        holders = {0};
      for (int64_t holder : holders) {
        Stage &stage = stages[holder];
        stage.memory.weightBytes += memory.weightBytes;
        stage.memory.gradientBytes += memory.gradientBytes;
        stage.memory.optimizerBytes += memory.optimizerBytes;
        stage.update += update;
      }
    }
  }

  /// The time at which the last stage ends the step.
  double play() {
    std::vector<PartSeconds> parts(stages.size());
    auto send = [&](int64_t from, int64_t link, int64_t bytes) {
      stages[from].messages.sentBytes +=
          static_cast<double>(bytes * prices.microBatches);
      return bytes == 0 ? 0 : prices.sendPrice(link, bytes).seconds();
    };
    for (int64_t s = 0; s < std::ssize(stages); ++s) {
      parts[s].forward = stages[s].blocks.forward.seconds();
      parts[s].backward = stages[s].blocks.backward.seconds();
      if (s + 1 < std::ssize(stages))
        parts[s].sendForward = send(s, s, stages[s].boundary.forwardBytes);
      if (s > 0 && program.train)
        parts[s].sendBackward =
            send(s, s - 1, stages[s - 1].boundary.backwardBytes);
    }
    std::vector<StageSeconds> played = kerf::play(timetable, parts);
    for (size_t s = 0; s < stages.size(); ++s) {
      stages[s].clock = played[s].end;
      stages[s].messages.communicationSeconds = played[s].messages;
    }
    // Stages that hold one parameter meet, to add up its gradient.
    for (const std::set<int64_t> &tie : ties) {
      double last = 0;
      for (int64_t s : tie)
        last = std::max(last, stages[s].clock);
      for (int64_t s : tie)
        stages[s].clock = last;
    }
    double end = 0;
    for (const Stage &stage : stages)
      end = std::max(end, stage.clock + stage.update.seconds());
    return end;
  }

  StageCost costOf(int64_t s) const {
    const Stage &stage = stages[s];
    Price total = stage.update;
    total += stage.messages;
    total += stage.blocks.forward * static_cast<double>(prices.microBatches);
    total += stage.blocks.backward * static_cast<double>(prices.microBatches);
    StageCost cost{total.computeSeconds, total.communicationSeconds,
                   std::llround(total.sentBytes), stage.memory};
    cost.memory.activationBytes = activationBytes(s);
    cost.memory.reservedBytes = prices.cluster.device.reservedBytes;
    return cost;
  }

private:
  int64_t activationBytes(int64_t s) const {
    const Stage &stage = stages[s];
    auto copies = [&](Event first, Event last) {
      return timetable.inFlight(s, first, last);
    };
    int64_t inFlight =
        program.train ? copies(Event::Forward, Event::Backward) : 1;
    int64_t bytes = inFlight * stage.blocks.savedBytes +
                    stage.blocks.temporaryBytes + stage.blocks.portBytes +
                    program.setupBytes + kScalarBytes +
                    alignedBytes(1) * prices.microBatches;
    if (s > 0) {
      // What arrives stays until the backward pass, at the longest.
      const Boundary &before = stages[s - 1].boundary;
      Event passedOn =
          s + 1 < std::ssize(stages) ? Event::SendForward : Event::Forward;
      bytes += before.backwardHeldBytes +
               before.forwardHeldBytes *
                   copies(Event::ReceiveForward,
                          program.train ? Event::Backward : passedOn);
    }
    if (s + 1 < std::ssize(stages))
      bytes += stage.boundary.forwardHeldBytes +
               stage.boundary.backwardHeldBytes *
                   copies(Event::ReceiveBackward,
                          s > 0 ? Event::SendBackward : Event::Backward);
    return bytes;
  }

  const PriceList &prices;
  const Program &program;
  const Timetable &timetable;
  std::vector<Stage> stages;
  std::vector<int64_t> stageOf;
  std::set<std::set<int64_t>> ties;
};

} // namespace

Plan simulate(const PriceList &prices, const Layout &layout,
              const Timetable &timetable, const std::vector<Strategy> &choices,
              const ChainCost &chain) {
  Simulation simulation(prices, layout, timetable);
  simulation.addBlocks(chain);
  simulation.addParameters(choices);
  Plan plan{layout, prices.microBatches, choices, simulation.play(), {}, false};
  for (int64_t stage = 0; stage < layout.pp; ++stage)
    plan.stages.push_back(simulation.costOf(stage));
  plan.fits = plan.peakBytes() <= prices.cluster.device.memoryBytes;
  return plan;
}

} // namespace kerf::planner
