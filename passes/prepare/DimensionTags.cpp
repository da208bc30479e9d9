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
    } else if (isa<graph::FactorOp>(op) && op->getNumResults() > 0) {
      addRule(op);
    }
  });

  for (Node node : std::exchange(whole, {}))
    whole.insert(leaderOf(node));
  for (Tag tag : {Batch, Sequence}) {
    int64_t size = 0;
    module.walk([&](graph::InputOp input) {
      if (std::optional<uint64_t> dim =
              tag == Batch ? input.getBatch() : input.getSequence()) {
        led[tag].insert(leaderOf({input, *dim}));
        size = graph::shapeOf(input)[*dim];
      }
    });
    held[tag] = led[tag];
    spread(tag, size);
  }
}

void DimensionTags::addRule(Operation *op) {
  FactorRule rule = cast<graph::FactorOp>(op).getFactorRule();
  auto nodeOf = [&](char factor) { return Node(op->getResult(0), -factor); };
  auto visit = [&](ValueRange tensors, ArrayRef<TensorFactors> factors) {
    for (auto [tensor, dims] : llvm::zip(tensors, factors))
      for (auto [index, names] : llvm::enumerate(dims)) {
        Node dim(tensor, index);
        if (names.size() == 1)
          classes.unionSets(dim, nodeOf(names[0]));
        if (names.size() < 2)
          continue;
        compounds.push_back({dim, {}});
        for (char name : names)
          compounds.back().parts.emplace_back(nodeOf(name),
                                              rule.find(name)->size);
      }
  };
  for (const Factor &factor : rule.factors)
    if (factor.kind == FactorKind::Whole)
      whole.insert(nodeOf(factor.name));
  visit(op->getOperands(), rule.operands);
  visit(op->getResults(), rule.results);
}

void DimensionTags::uniteAll(ValueRange first, ValueRange second) {
  for (auto [a, b] : llvm::zip(first, second))
    if (auto type = dyn_cast<RankedTensorType>(a.getType()))
      for (int64_t dim = 0; dim < type.getRank(); ++dim)
        classes.unionSets({a, dim}, {b, dim});
}

void DimensionTags::spread(Tag tag, int64_t size) {
  for (size_t known = 0; known < led[tag].size() + held[tag].size();) {
    known = led[tag].size() + held[tag].size();
    for (const Compound &compound : compounds) {
      Node all = leaderOf(compound.whole),
           major = leaderOf(compound.parts.front().first);
      if (led[tag].contains(all) || led[tag].contains(major))
        led[tag].insert_range(ArrayRef{all, major});

      auto isHeld = [&](const auto &part) {
        return held[tag].contains(leaderOf(part.first));
      };
      if (llvm::any_of(compound.parts, isHeld)) {
        held[tag].insert(all);
      } else if (held[tag].contains(all)) {
        // A tag that does not lead the dimension is known by its size.
        auto minors = llvm::drop_begin(compound.parts);
        const auto *part = llvm::find_if(
            minors, [&](const auto &minor) { return minor.second == size; });
        bool isMinor = !led[tag].contains(all) && part != minors.end();
        held[tag].insert(isMinor ? leaderOf(part->first) : major);
        if (isMinor)
          led[tag].insert(leaderOf(part->first));
      }
    }
  }
}

DimensionTags::Node DimensionTags::leaderOf(Node node) const {
  auto leader = classes.findLeader(node);
  return leader == classes.member_end() ? node : *leader;
}

std::optional<int64_t> DimensionTags::findBatch(Value tensor) const {
  for (int64_t dim = 0; dim < graph::typeOf(tensor).getRank(); ++dim)
    if (leads(Batch, tensor, dim))
      return dim;
  return std::nullopt;
}

} // namespace kerf
