// Each way to cut each op, and each reshard between those, priced once. Layouts
// that give a device the same pieces over the same links share one catalog.

#ifndef KERF_PASSES_PLANNER_COST_CATALOG_H
#define KERF_PASSES_PLANNER_COST_CATALOG_H

#include "passes/planner/cost/PriceList.h"

#include "llvm/ADT/DenseMap.h"

#include <deque>
#include <forward_list>
#include <unordered_map>

namespace kerf::planner {

/// A tensor in one sharding. Tensors of one type share their forms.
struct Form {
  const Tensor *tensor = nullptr;
  Sharding sharding;
  int64_t bytes = 0;
};

struct CutOp {
  Price price;
  llvm::SmallVector<const Form *, 3> operands;
  llvm::SmallVector<const Form *, 1> results;
  /// For a SUMMA, whether each operand and then the result travels.
  llvm::SmallVector<bool, 3> moves;
  double spilledElements = 0;
};

/// One choice of one decision.
struct Cut {
  Strategy choice;
  /// Whether each of the decision's ops can be cut so.
  bool isAllowed = true;
  std::vector<CutOp> ops;
};

/// One for each decision.
using Cutting = std::vector<const Cut *>;

struct Route {
  struct Move {
    ReshardStep::Kind kind = ReshardStep::Kind::Slice;
    ReshardPrice price;
    bool communicates = false, overlapsBothPasses = false;
    Axes axes;
    Sharding result;
  };
  ReshardPrice price;
  llvm::SmallVector<Move, 1> moves;
};

class Catalog {
public:
  explicit Catalog(const PriceList &prices);

  const Cut &cut(int decision, const Strategy &choice);
  /// An op under a cut of its decision.
  const CutOp &opOf(int op, const Cut &cut) const {
    return cut.ops[places[op]];
  }
  const CutOp &opOf(int op, const Cutting &cuts) const {
    return opOf(op, *cuts[prices.program.ops[op].decision]);
  }
  const Route &route(const Form *from, const Form *to);

  /// Among those that it has priced.
  bool hasUnalignedGemm() const { return isAnyUnaligned; }

  /// Of the first layout that it served.
  const PriceList prices;

private:
  const Form *formOf(int tensor, Sharding sharding);
  CutOp cutOp(const Op &op, const Strategy &strategy);

  /// Where each op stands among those of its decision.
  std::vector<size_t> places;
  std::vector<std::forward_list<Cut>> cuts;
  std::unordered_multimap<size_t, Form> forms;
  llvm::DenseMap<std::pair<const Form *, const Form *>, const Route *> known;
  std::deque<Route> routes;
  bool isAnyUnaligned = false;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_CATALOG_H
