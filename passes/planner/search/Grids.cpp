#include "passes/planner/search/Grids.h"
#include "passes/planner/search/Choices.h"

#include <algorithm>
#include <numeric>

namespace kerf::planner {
namespace {

class GridCutter {
public:
  GridCutter(const PriceList &prices, const Decision &decision)
      : prices(prices), decision(decision),
        op(prices.program.ops[decision.weightOp]) {
    const TensorFactors &weight = op.rule.operands[decision.weightOperand],
                        &input = op.rule.operands[1 - decision.weightOperand];
    for (const std::string &name : input)
      if (!std::ranges::count(weight, name))
        m += name;
    for (const std::string &name : weight)
      if (has(decision.rows, name[0]))
        k += name;
      else if (!std::ranges::count(input, name))
        n += name;
    for (const std::string &name : weight)
      all += name;
  }

  std::vector<GridCut> run() && {
    for (bool avoids : {true, false}) {
      avoidsWholeFactors = avoids;
      addCuts();
    }
    return std::move(cuts);
  }

private:
  void addCuts() {
    int64_t tp = prices.layout.tp;
    if (m.empty() || k.empty() || n.empty()) {
      // It is no product of matrices, so only its parameter is split.
      Strategy choice = lay({}, {kTensorAxis, 1, tp}, all);
      return add({choice, choice, choice, choice});
    }
    bool isCube = prices.layout.scheme == Scheme::ThreeD;
    int64_t depth = isCube ? rootOf(tp, 3) : prices.layout.depth,
            q = rootOf(tp / depth, 2);
    Strategy layers = lay({}, {kTensorAxis, 1, depth}, m);
    AxisPart rows{kTensorAxis, depth, q}, columns{kTensorAxis, depth * q, q};
    if (isCube) {
      addCube(layers, rows, columns);
      addCube(layers, columns, rows);
    } else if (op.kind == Op::Kind::Gemm) {
      Strategy choice = lay(lay(layers, rows, m), columns, n);
      choice = lay(choice, {kStepAxis, 1, q}, k);
      if (q > 1)
        choice.grid = {rows, columns};
      add({choice, choice, choice, choice});
    } else {
      // The second is the layout of a tied head's parameter.
      Strategy choice = lay(lay(layers, rows, k), columns, n);
      add({choice, choice, choice, lay(lay(layers, rows, m), columns, n)});
      choice = lay(lay(layers, columns, k), rows, n);
      add({choice, choice, choice, std::nullopt});
    }
  }

  void addCube(const Strategy &layers, const AxisPart &in,
               const AxisPart &out) {
    Strategy matrix = lay(lay({}, out, k), in, n);
    add({lay(lay(layers, out, k), in, n),
         lay(matrix, {kTensorAxis, 1, in.size}, all),
         lay(lay(layers, in, m), out, k), lay(lay(layers, out, m), in, n)});
  }

  void add(GridCut cut) {
    if (allows(prices, decision, cut.choice) &&
        std::ranges::none_of(cuts, [&](const GridCut &known) {
          return known.choice == cut.choice && known.weight == cut.weight;
        }))
      cuts.push_back(std::move(cut));
  }

  /// Lays `part` over the factors `names`. Each in turn takes the digits that
  /// divide it, and what is left pads the one that wastes least.
  Strategy lay(Strategy choice, AxisPart part, std::string names) const {
    for (const Factor &factor : decision.factors)
      if (factor.kind == FactorKind::Whole)
        std::erase(names, factor.name);
    if (names.empty())
      return choice;
    auto isWhole = [&](char name) {
      return has(decision.wholeElsewhere, name);
    };
    if (avoidsWholeFactors && !std::ranges::all_of(names, isWhole))
      std::erase_if(names, isWhole);
    auto left = [&](char name) {
      return op.rule.localSize(prices.strategyOf(op, choice), name);
    };
    auto take = [&](char name, int64_t size) {
      if (size > 1)
        choice.splits[name] =
            join(choice.axesOf(name), {{part.axis, part.major, size}});
      part.major *= size;
      part.size /= size;
    };
    for (char name : names)
      take(name, std::gcd(left(name), part.size));
    take(std::ranges::min(names, {},
                          [&](char name) {
                            return real(ceilDiv(left(name), part.size)) /
                                   real(left(name));
                          }),
         part.size);
    return choice;
  }

  const PriceList &prices;
  const Decision &decision;
  const Op &op;
  /// The factors by their part in the product, and all of the parameter's.
  std::string m, k, n, all;
  bool avoidsWholeFactors = true;
  std::vector<GridCut> cuts;
};

} // namespace

std::vector<GridCut> listGridCuts(const PriceList &prices,
                                  const Decision &decision) {
  return GridCutter(prices, decision).run();
}

} // namespace kerf::planner
