#include "passes/planner/search/Propagation.h"
#include "passes/planner/search/Grids.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>

namespace kerf::planner {

bool isActivation(const Decision &decision) {
  auto isToken = [&](const Factor &factor) {
    return factor.name == decision.tagged[Batch] ||
           has(decision.sequence, factor.name);
  };
  return !decision.isJunction && !decision.isWeight && decision.tagged[Batch] &&
         !std::ranges::all_of(decision.factors, isToken);
}

namespace {

/// Bounds the search's tables. The choices from the nearest pins come first,
/// and guesses at where spare axes might go leave half of the room to them.
constexpr size_t kMostChoices = 32;

class Propagator {
public:
  explicit Propagator(const PriceList &prices)
      : prices(prices), program(prices.program),
        isGrid(hasGrid(prices.layout.scheme)), leaders(program.tensors.size()),
        ports(leaders.size()), found(program.decisions.size()) {
    linkTensors();
  }

  void run(Choices &choices) && {
    for (size_t i = 0; i < found.size(); ++i)
      seed(program.decisions[i], found[i]);
    for (; !offers.empty(); offers.pop_front())
      for (const Port &port : ports[offers.front().tensor])
        consider(offers.front(), port);

    for (size_t i = 0; i < found.size(); ++i) {
      Found &mine = found[i];
      if (!mine.required.empty()) {
        choices[i] = std::move(mine.required);
        continue;
      }
      if (isGrid && isActivation(program.decisions[i]) && !mine.offered.empty())
        choices[i].clear();
      for (const Strategy &choice : mine.offered)
        addOnce(choices[i], choice);
    }
  }

private:
  /// A tensor as one forward op reads or writes it.
  struct Port {
    int op = 0;
    const TensorFactors *factors = nullptr;
  };
  struct Offer {
    int tensor = 0;
    Sharding sharding;
    /// It is how a parameter must be stored.
    bool isStorage = false;

    auto operator<=>(const Offer &) const = default;
  };
  struct Found {
    /// If there are any, nothing else will do.
    std::vector<Strategy> required;
    std::vector<Strategy> offered;
    bool isSeed = false;
  };

  static bool addOnce(std::vector<Strategy> &choices, const Strategy &choice) {
    if (std::ranges::count(choices, choice))
      return false;
    choices.push_back(choice);
    return true;
  }

  int leaderOf(int tensor) {
    while (leaders[tensor] != tensor)
      tensor = leaders[tensor] = leaders[leaders[tensor]];
    return tensor;
  }

  /// A block's result is another's argument, and a parameter is one tensor
  /// however many blocks take it.
  void linkTensors() {
    std::iota(leaders.begin(), leaders.end(), 0);
    auto link = [&](int a, int b) { leaders[leaderOf(a)] = leaderOf(b); };
    auto argumentOf = [&](int op) { return program.ops[op].operands.front(); };
    for (const Transfer &transfer : program.transfers)
      link(transfer.tensor, argumentOf(transfer.op));
    for (const Parameter &parameter : program.parameters)
      for (const Parameter::Use &use : parameter.uses)
        link(argumentOf(use.op), argumentOf(parameter.uses.front().op));
    for (int index = 0; index < std::ssize(program.ops); ++index)
      forEachTensor(program.ops[index], [&](int tensor, auto &factors, auto) {
        ports[leaderOf(tensor)].push_back({index, &factors});
      });
  }

  template <typename Visit>
  static void forEachTensor(const Op &op, Visit visit) {
    for (size_t i = 0; i < op.operands.size() && !op.backward; ++i)
      visit(op.operands[i], op.rule.operands[i], [&](const Strategy &choice) {
        return op.rule.operandSharding(choice, i);
      });
    for (size_t i = 0; i < op.results.size() && !op.backward; ++i)
      visit(op.results[i], op.rule.results[i], [&](const Strategy &choice) {
        return op.rule.resultSharding(choice, i);
      });
  }

  void offer(int tensor, Sharding sharding, bool isStorage) {
    Offer offer{leaderOf(tensor), std::move(sharding), isStorage};
    if (!offer.sharding.isReplicated() || isStorage)
      if (seen.insert(offer).second)
        offers.push_back(std::move(offer));
  }

  void offerAll(const Decision &decision, const Strategy &choice,
                bool isStorage) {
    for (int op : decision.ops)
      forEachTensor(program.ops[op], [&](int tensor, auto &, auto shardingOf) {
        offer(tensor, shardingOf(choice), isStorage);
      });
  }

  void seed(const Decision &decision, Found &mine) {
    if (decision.pin) {
      mine = {{*decision.pin}, {}, true};
      offerAll(decision, *decision.pin, decision.isWeight);
    }
    if (!isGrid || decision.weightOp < 0)
      return;
    const Op &op = program.ops[decision.weightOp];
    int weight = decision.weightOperand, input = 1 - weight;
    for (const GridCut &cut : listGridCuts(prices, decision)) {
      mine.isSeed = true;
      addOnce(mine.required, cut.choice);
      offer(op.operands[weight], op.rule.operandSharding(cut.weight, weight),
            true);
      for (const Strategy *view : {&cut.input, &cut.choice})
        offer(op.operands[input], op.rule.operandSharding(*view, input), false);
      if (cut.output)
        offer(op.results[0], op.rule.resultSharding(*cut.output, 0), false);
    }
  }

  void consider(const Offer &offer, const Port &port) {
    const Op &op = program.ops[port.op];
    const Decision &decision = program.decisions[op.decision];
    Found &mine = found[op.decision];
    if (mine.isSeed)
      return;
    // What the op cannot take in the same place may suit another factor.
    Axes spare = offer.sharding.partial;
    Strategy choice = follow(offer.sharding, port, spare);
    if (offer.isStorage && decision.isWeight && op.kind != Op::Kind::Gemm) {
      if (addOnce(mine.required, choice))
        offerAll(decision, choice, true);
      return;
    }
    if (spare.empty() || !isGrid)
      accept(decision, mine, choice, true);
    // A GEMM between pins is worth splitting over the axes that they leave.
    if (!isGrid && op.kind == Op::Kind::Gemm) {
      spare.clear();
      Axes unused = unusedAxes(prices, choice);
      std::ranges::copy_if(program.mesh, std::back_inserter(spare),
                           [&](auto &axis) { return overlaps(unused, axis); });
    }
    if (!spare.empty())
      complete(decision, mine, choice, spare);
  }

  /// The choice under which an op has a tensor in `sharding`, as far as it can.
  Strategy follow(const Sharding &sharding, const Port &port, Axes &spare) {
    const Op &op = program.ops[port.op];
    Strategy choice;
    for (size_t dim = 0; dim < sharding.dims.size(); ++dim) {
      Axes left = sharding.dims[dim];
      if (left.empty())
        continue;
      // The factors of a compound dimension take the digits that divide them.
      Strategy wider = choice;
      const std::string &names = (*port.factors)[dim];
      for (char name : names) {
        int64_t size = names.size() == 1
                           ? sizeOf(left)
                           : op.rule.localSize(prices.strategyOf(op, {}), name);
        Axes taken;
        for (const AxisPart &part : left) {
          int64_t digits = std::gcd(size, part.size);
          taken = join(taken, {{part.axis, part.major, digits}});
          if ((size /= digits) == 1 || digits < part.size)
            break;
        }
        left = without(left, taken);
        if (!taken.empty())
          wider.splits[name] = std::move(taken);
      }
      if (allows(prices, program.decisions[op.decision], wider))
        choice = std::move(wider);
      else
        left = sharding.dims[dim];
      spare.insert(spare.end(), left.begin(), left.end());
    }
    return choice;
  }

  /// Under a grid, the op is on a detour that its neighbours need not follow.
  void complete(const Decision &decision, Found &mine, const Strategy &choice,
                Axes spare) {
    if (spare.empty())
      return accept(decision, mine, choice, !isGrid);
    AxisPart part = spare.front();
    spare.erase(spare.begin());
    for (const Factor &factor : decision.factors) {
      Strategy wider = choice;
      wider.splits[factor.name] = join(choice.axesOf(factor.name), {part});
      if (factor.size > 1 && mine.offered.size() < kMostChoices / 2 &&
          allows(prices, decision, wider))
        complete(decision, mine, wider, spare);
    }
  }

  void accept(const Decision &decision, Found &mine, const Strategy &choice,
              bool spreads) {
    if (mine.offered.size() >= kMostChoices ||
        (isGrid && isActivation(decision) &&
         !unusedAxes(prices, choice).empty()))
      return;
    addOnce(mine.offered, choice);
    if (spreads)
      offerAll(decision, choice, false);
  }

  const PriceList &prices;
  const Program &program;
  bool isGrid;
  std::vector<int> leaders;
  /// By each tensor's leader.
  std::vector<std::vector<Port>> ports;
  std::vector<Found> found;
  std::deque<Offer> offers;
  std::set<Offer> seen;
};

} // namespace

void propagate(const PriceList &prices, Choices &choices) {
  Propagator(prices).run(choices);
}

} // namespace kerf::planner
