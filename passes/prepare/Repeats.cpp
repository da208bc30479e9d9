#include "passes/prepare/Repeats.h"
#include "passes/prepare/Piece.h"
#include "passes/prepare/Runs.h"

#include "llvm/ADT/MapVector.h"

#include <limits>
#include <queue>

using namespace mlir;

namespace kerf {
namespace {

class RepeatFinder {
public:
  RepeatFinder(const OpChain &chain, const Origins &origins)
      : ops(chain.ops), tokens(chain.tokens),
        crossingBytes(findCrossingBytes(ops)) {
    for (Operation *op : ops)
      isProduct.push_back(origins.isProduct(op));
  }

  std::vector<Repeat> run() const {
    std::vector<Run> runs = pickDisjoint(findInnermost());
    // Two small periods beside larger layers are chance, as in the two halves
    // of a residual block.
    int64_t mainProducts = runs.empty() ? 0 : productsOf(runs.front());
    std::erase_if(runs, [&](const Run &run) {
      return run.repeats() == 2 && 2 * productsOf(run) <= mainProducts;
    });
    std::ranges::sort(runs);
    std::vector<Repeat> repeats;
    for (const Run &run : runs) {
      Repeat &repeat = repeats.emplace_back();
      for (int64_t at = run.begin; at < run.end; at += run.period)
        repeat.push_back(ops.slice(at, run.period));
    }

    llvm::MapVector<ArrayRef<uint64_t>, Repeat> gaps;
    for (auto [before, after] :
         llvm::zip(runs, ArrayRef(runs).drop_front(!runs.empty())))
      if (isProduct.find_first_in(before.end, after.begin) >= 0)
        gaps[tokens.slice(before.end, after.begin - before.end)].push_back(
            ops.slice(before.end, after.begin - before.end));
    for (auto &[_, gap] : gaps)
      if (gap.size() > 1)
        repeats.push_back(std::move(gap));
    return repeats;
  }

private:
  /// A run of tokens, and the whole periods of it that are its layers.
  struct Candidate {
    Run whole, layers;

    int64_t savedOps() const {
      return layers.end - layers.begin - layers.period;
    }
    bool operator<(const Candidate &other) const {
      return std::tuple(savedOps(), other.layers) <
             std::tuple(other.savedOps(), layers);
    }
  };

  int64_t productsOf(const Run &layers) const {
    return llvm::count_if(llvm::seq(layers.begin, layers.begin + layers.period),
                          [&](int64_t at) { return isProduct[at]; });
  }

  int64_t bytesBetween(const Run &layers) const {
    return crossingBytes[layers.begin + layers.period];
  }

  /// Of equally narrow cuts, those that give the most layers, and of those the
  /// last, which leave an activation or a closing norm with its own layer.
  std::optional<Candidate> cut(const Run &whole) const {
    std::optional<Run> best;
    auto rank = [&](const Run &run) {
      return std::pair(bytesBetween(run), -run.repeats());
    };
    for (Run run = whole;
         run.begin < whole.begin + whole.period && run.repeats() >= 2;
         ++run.begin)
      if (!best || rank(run) <= rank(*best))
        best = run;
    if (!best || !isStacked(*best))
      return std::nullopt;
    best->end = best->begin + best->repeats() * best->period;
    return Candidate{whole, *best};
  }

  /// Whether a product of the second period needs one of the first. Branches
  /// side by side, such as heads or towers, are no layers.
  bool isStacked(const Run &run) const {
    DenseSet<Operation *> reached;
    for (int64_t at = run.begin; at < run.begin + 2 * run.period; ++at) {
      bool isFirst = at < run.begin + run.period;
      bool isReached = llvm::any_of(ops[at]->getOperands(), [&](Value operand) {
        return reached.contains(operand.getDefiningOp());
      });
      if (isProduct[at] && isReached && !isFirst)
        return true;
      if (isReached || (isProduct[at] && isFirst))
        reached.insert(ops[at]);
    }
    return false;
  }

  /// Whether the first two layers agree in attributes and wiring too.
  bool isExact(const Run &layers) const {
    auto structureAt = [&](int64_t at) {
      return Piece(ops.slice(at, layers.period),
                   [](Operation *) { return false; })
          .structure();
    };
    return structureAt(layers.begin) ==
           structureAt(layers.begin + layers.period);
  }

  /// Leaves out a run that is mostly made of shorter ones, if those are exact
  /// and cut no wider: the layers of AAABAAAB are its letters.
  std::vector<Candidate> findInnermost() const {
    std::vector<Candidate> candidates;
    std::vector<int64_t> innerBytes(ops.size(),
                                    std::numeric_limits<int64_t>::max());
    for (const Run &whole : findRuns(tokens)) {
      std::optional<Candidate> candidate = cut(whole);
      if (!candidate)
        continue;
      const Run &layers = candidate->layers;
      int64_t bytes = bytesBetween(layers), length = layers.end - layers.begin;
      auto inner = MutableArrayRef(innerBytes).slice(layers.begin, length);
      if (2 * llvm::count_if(inner, [&](int64_t b) { return b <= bytes; }) >
          length)
        continue;
      candidates.push_back(*candidate);
      if (isExact(layers))
        for (int64_t &least : inner)
          least = std::min(least, bytes);
    }
    return candidates;
  }

  /// The run that saves the most ops goes first. Others keep what it leaves.
  std::vector<Run> pickDisjoint(const std::vector<Candidate> &all) const {
    std::priority_queue<Candidate> queue(all.begin(), all.end());
    BitVector isTaken(ops.size());
    std::vector<Run> picked;
    while (!queue.empty()) {
      auto [whole, layers] = queue.top();
      queue.pop();
      if (isTaken.find_first_in(layers.begin, layers.end) < 0) {
        isTaken.set(layers.begin, layers.end);
        picked.push_back(layers);
        continue;
      }
      for (Run part = whole;
           (part.begin = isTaken.find_first_unset_in(part.begin, whole.end)) >=
           0;
           part.begin = part.end) {
        int64_t next = isTaken.find_first_in(part.begin, whole.end);
        part.end = next < 0 ? whole.end : next;
        if (std::optional<Candidate> rest = cut(part))
          queue.push(*rest);
      }
    }
    return picked;
  }

  ArrayRef<Operation *> ops;
  ArrayRef<uint64_t> tokens;
  std::vector<int64_t> crossingBytes;
  BitVector isProduct;
};

} // namespace

std::vector<Repeat> findRepeats(const OpChain &chain, const Origins &origins) {
  return RepeatFinder(chain, origins).run();
}

} // namespace kerf
