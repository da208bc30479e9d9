#include "passes/prove/Traffic.h"

using namespace mlir;

namespace kerf::prove {
namespace {

/// A value for each end of each channel.
template <typename T>
std::vector<std::vector<T>> forEachEnd(const Traffic &traffic) {
  std::vector<std::vector<T>> values;
  values.reserve(traffic.channels.size());
  for (const std::vector<int64_t> &stages : traffic.channels)
    values.emplace_back(stages.size());
  return values;
}

/// One performance of a transfer.
struct Turn {
  const Transfer *transfer;
  int64_t micro;

  Operation *op() const { return transfer->op; }
  std::string describe() const { return prove::describe(op(), micro); }
};

struct End {
  int64_t stage;
  ArrayRef<Turn> turns;
};

LogicalResult compareEnds(const Executable &executable, End first, End second) {
  if (first.turns.size() < second.turns.size())
    std::swap(first, second);
  auto [turn, other] = std::ranges::mismatch(
      first.turns, second.turns, [](const Turn &a, const Turn &b) {
        return a.transfer->signature == b.transfer->signature;
      });
  if (turn == first.turns.end())
    return success();

  // If one end is short, the first difference is the likeliest place of the
  // gap.
  if (first.turns.size() > second.turns.size()) {
    InFlightDiagnostic error = executable.emitError(second.stage, turn->op());
    error << " has no match for " << turn->describe() << ", which "
          << executable.nameOf(first.stage) << " issues";
    error.attachNote(executable.stages()[second.stage]->getLoc())
        << "stage " << second.stage << " takes part in " << second.turns.size()
        << " of " << first.turns.size() << " such operations";
    return error;
  }
  InFlightDiagnostic error = executable.emitError(first.stage, turn->op());
  error << " issues " << turn->describe() << ", where "
        << executable.nameOf(second.stage) << " issues " << other->describe();
  if (!isa<exec::CollectiveOp>(turn->op()))
    error << "; one has " << turn->transfer->signature.getValue()
          << " and the other " << other->transfer->signature.getValue();
  error.attachNote(other->op()->getLoc()) << "the other end";
  return error;
}

/// Plays the stages. One order of play decides for all: a stage that can go on
/// stays able to, whatever the others do first.
class Player {
public:
  explicit Player(const Traffic &traffic)
      : traffic(traffic), started(forEachEnd<int64_t>(traffic)),
        positions(traffic.stops.size()) {
    for (size_t stage = 0; stage < positions.size(); ++stage)
      start(stage);
  }

  struct Wait {
    Turn turn;
    size_t stage;
  };

  /// Returns a stage that cannot finish, if there is one.
  std::optional<size_t> play() {
    for (bool hasMoved = true; std::exchange(hasMoved, false);)
      for (size_t stage = 0; stage < positions.size(); ++stage)
        while (stopOf(stage) && !waitOf(stage)) {
          ++positions[stage];
          start(stage);
          hasMoved = true;
        }
    for (size_t stage = 0; stage < positions.size(); ++stage)
      if (stopOf(stage))
        return stage;
    return std::nullopt;
  }

  /// For a stage at a stop: a transfer that another stage has yet to start.
  std::optional<Wait> waitOf(size_t stage) const {
    const Stop &stop = *stopOf(stage);
    for (const Transfer &transfer : stop.transfers) {
      const std::vector<int64_t> &counts = started[transfer.channel];
      for (size_t end = 0; end < counts.size(); ++end)
        if (counts[end] < counts[transfer.end])
          return Wait{
              {&transfer, stop.micro},
              static_cast<size_t>(traffic.channels[transfer.channel][end])};
    }
    return std::nullopt;
  }

private:
  const Stop *stopOf(size_t stage) const {
    const std::vector<Stop> &stops = traffic.stops[stage];
    return positions[stage] < stops.size() ? &stops[positions[stage]] : nullptr;
  }

  void start(size_t stage) {
    if (const Stop *stop = stopOf(stage))
      for (const Transfer &transfer : stop->transfers)
        ++started[transfer.channel][transfer.end];
  }

  const Traffic &traffic;
  std::vector<std::vector<int64_t>> started;
  std::vector<size_t> positions;
};

} // namespace

LogicalResult proveMatching(const Executable &executable,
                            const Traffic &traffic) {
  auto turns = forEachEnd<std::vector<Turn>>(traffic);
  for (const std::vector<Stop> &stops : traffic.stops)
    for (const Stop &stop : stops)
      for (const Transfer &transfer : stop.transfers)
        turns[transfer.channel][transfer.end].push_back(
            {&transfer, stop.micro});

  for (auto [stages, ends] : llvm::zip_equal(traffic.channels, turns))
    for (size_t end = 1; end < ends.size(); ++end)
      if (failed(compareEnds(executable, {stages[0], ends[0]},
                             {stages[end], ends[end]})))
        return failure();
  return success();
}

LogicalResult proveProgress(const Executable &executable,
                            const Traffic &traffic) {
  Player player(traffic);
  std::optional<size_t> stuck = player.play();
  if (!stuck)
    return success();

  // A stage that has finished has started all that the others could wait for,
  // so the waits lead into a cycle.
  SmallVector<size_t> cycle;
  size_t stage = *stuck;
  for (; !llvm::is_contained(cycle, stage); stage = player.waitOf(stage)->stage)
    cycle.push_back(stage);
  cycle.erase(cycle.begin(), llvm::find(cycle, stage));

  InFlightDiagnostic error =
      emitError(player.waitOf(stage)->turn.op()->getLoc()) << "deadlock: ";
  for (size_t member : cycle) {
    error << executable.nameOf(member)
          << (member == stage ? " waits for " : ", which waits for ");
    Turn turn = player.waitOf(member)->turn;
    error.attachNote(turn.op()->getLoc())
        << "stage " << member << " is blocked in " << turn.describe();
  }
  return error << "stage " << stage;
}

} // namespace kerf::prove
