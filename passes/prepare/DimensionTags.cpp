#include "passes/prepare/DimensionTags.h"
#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf {

DimensionTags::DimensionTags(ModuleOp module) {
  SymbolTable symbols(module);
  module.walk([&](Operation *op) {
    if (auto call = dyn_cast<func::CallOp>(op)) {
      Block &body = symbols.lookup<func::FuncOp>(call.getCallee()).front();
      uniteAll(call.getOperands(), body.getArguments());
      uniteAll(call.getResults(), body.getTerminator()->getOperands());
    }
    auto factored = dyn_cast<graph::FactorOp>(op);
    if (!factored)
      return;
    FactorRule rule = factored.getFactorRule();
    std::map<char, Dimension> first;
    auto visit = [&](ValueRange tensors, ArrayRef<TensorFactors> factors) {
      for (auto [tensor, dims] : llvm::zip(tensors, factors))
        for (auto [index, names] : llvm::enumerate(dims))
          if (Dimension dim(tensor, index); !names.empty())
            classes.unionSets(first.try_emplace(names[0], dim).first->second,
                              dim);
    };
    visit(op->getOperands(), rule.operands);
    visit(op->getResults(), rule.results);
  });

  module.walk([&](graph::InputOp input) {
    if (std::optional<uint64_t> dim = input.getBatch())
      batch.insert(classes.getOrInsertLeaderValue({input, *dim}));
    if (std::optional<uint64_t> dim = input.getSequence())
      sequence.insert(classes.getOrInsertLeaderValue({input, *dim}));
  });
}

void DimensionTags::uniteAll(ValueRange first, ValueRange second) {
  for (auto [a, b] : llvm::zip(first, second))
    if (auto type = dyn_cast<RankedTensorType>(a.getType()))
      for (int64_t dim = 0; dim < type.getRank(); ++dim)
        classes.unionSets({a, dim}, {b, dim});
}

bool DimensionTags::isIn(const llvm::DenseSet<Dimension> &leaders, Value tensor,
                         int64_t dim) const {
  auto leader = classes.findLeader(Dimension(tensor, dim));
  return leader != classes.member_end() && leaders.contains(*leader);
}

std::optional<int64_t> DimensionTags::findBatch(Value tensor) const {
  for (int64_t dim = 0; dim < graph::typeOf(tensor).getRank(); ++dim)
    if (isBatch(tensor, dim))
      return dim;
  return std::nullopt;
}

} // namespace kerf
