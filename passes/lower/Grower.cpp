#include "passes/lower/Grower.h"
#include "dialects/exec/CommandOps.h"
#include "passes/lower/Columns.h"
#include "passes/lower/Epilogue.h"

#include "llvm/ADT/SetOperations.h"

#include <queue>

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;

/// Bounds the time that code generation takes for one kernel.
constexpr size_t kMostFusedOps = 64;

bool isFusable(Operation *op) {
  if (auto constant = dyn_cast<ConstantOp>(op))
    return constant.getValue().isSplat();
  return isa<ElementwiseOp, ReduceOp, SliceOp, TakeOp, EmbeddingOp, WindowsOp,
             IotaOp>(op) &&
         !op->hasAttr(kEpilogueAttr);
}

/// Grows one fusion from its root, taking the latest producer first, so that by
/// an op's turn all of its users that will join have joined. Siblings run along
/// the root's first loops.
class Grower {
public:
  Grower(Operation *root, ArrayRef<Operation *> siblings, Operation *fence)
      : root(root), fence(fence), siblings(siblings) {
    fusion.loops = shapeOf(Fusion::valueOf(root));
    for (Operation *sibling : siblings)
      candidates.push(sibling);
    join(root, firstLoopsOf(root));
  }

  Fusion grow() && {
    while (!candidates.empty() && fusion.members.size() < kMostFusedOps) {
      Operation *op = candidates.top();
      candidates.pop();
      if (fence && op->isBeforeInBlock(fence))
        break;
      if (llvm::is_contained(siblings, op))
        join(op, firstLoopsOf(op));
      else if (std::optional<LoopMap> map = findAgreedLoops(op))
        join(op, *map);
    }
    return std::move(fusion);
  }

private:
  static LoopMap firstLoopsOf(Operation *op) {
    return llvm::to_vector<4>(llvm::seq<int>(
        static_cast<int>(typeOf(Fusion::valueOf(op)).getRank())));
  }

  /// The loops along `op`'s result, if all members read it alike and no other
  /// op needs it before the root.
  std::optional<LoopMap> findAgreedLoops(Operation *op) const {
    std::optional<LoopMap> agreed;
    for (OpOperand &use : op->getUses()) {
      auto member = fusion.members.find(use.getOwner());
      if (member == fusion.members.end()) {
        if (use.getOwner()->isBeforeInBlock(root))
          return std::nullopt;
        continue;
      }
      std::optional<LoopMap> map = fusion.loopsOf(use, member->second);
      if (!map || (agreed && agreed != map))
        return std::nullopt;
      agreed = map;
    }
    return agreed;
  }

  void join(Operation *op, const LoopMap &map) {
    SmallVector<int64_t> absent;
    for (int64_t loop = 0; loop < std::ssize(fusion.loops); ++loop)
      if (!llvm::is_contained(map, loop))
        absent.push_back(loop);
    bool isWritten = isa<dist::InsertOp>(op) ||
                     llvm::any_of(op->getUsers(), [&](Operation *user) {
                       return !fusion.members.contains(user);
                     });
    Shape reduced = reducedSizesOf(op);

    if (!reduced.empty() && absent.empty() && fusion.reduce.empty()) {
      // Nothing so far needs the elements that it combines: they get new loops.
      for (int64_t size : reduced) {
        fusion.reduce.push_back(std::ssize(fusion.loops));
        fusion.loops.push_back(size);
      }
    } else if (!reduced.empty() || (isWritten && !absent.empty())) {
      // One value for each row: the rest of the kernel must run along those
      // rows.
      bool areRows = !absent.empty() && absent.front() + std::ssize(absent) ==
                                            std::ssize(fusion.loops);
      if (fusion.reduce.empty() ? !areRows : absent != fusion.reduce)
        return;
      if (!reduced.empty() &&
          !llvm::equal(reduced, llvm::map_range(absent, [&](int64_t loop) {
                         return fusion.loops[loop];
                       })))
        return;
      fusion.reduce = absent;
    }

    fusion.members[op] = map;
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp();
          producer && isFusable(producer) && !isRecomputable(operand) &&
          seen.insert(producer).second)
        candidates.push(producer);
  }

  static Shape reducedSizesOf(Operation *op) {
    Shape sizes;
    if (isa<ReduceOp>(op))
      for (const Factor &factor : cast<FactorOp>(op).getFactorRule().factors)
        if (factor.kind == FactorKind::Reduction)
          sizes.push_back(factor.size);
    return sizes;
  }

  struct IsEarlier {
    bool operator()(Operation *a, Operation *b) const {
      return a->isBeforeInBlock(b);
    }
  };

  Operation *root, *fence;
  ArrayRef<Operation *> siblings;
  Fusion fusion;
  std::priority_queue<Operation *, std::vector<Operation *>, IsEarlier>
      candidates;
  DenseSet<Operation *> seen;
};

/// The tensors that a fusion loads, of those with an element for each point.
DenseSet<Value> largeInputsOf(const Fusion &fusion) {
  DenseSet<Value> inputs;
  for (Operation *member : llvm::make_first_range(fusion.members))
    for (Value operand : member->getOperands())
      if (isa<TensorType>(operand.getType()) && !isRecomputable(operand) &&
          !fusion.members.contains(operand.getDefiningOp()) &&
          typeOf(operand).getNumElements() ==
              ShapedType::getNumElements(fusion.loops))
        inputs.insert(operand);
  return inputs;
}

/// The nearest op before a fusion's root that needs another kernel, unless
/// other work lies between them.
Operation *findNeighbour(const Fusion &fusion) {
  for (Operation *op = fusion.root(); (op = op->getPrevNode());) {
    if (fusion.members.contains(op) || isOpTriviallyDead(op) ||
        (op->getNumResults() == 1 && isRecomputable(op->getResult(0))))
      continue;
    if (needsKernel(op))
      return op;
    if (!isa<ReshapeOp, dist::PartOp, exec::AllocOp>(op))
      return nullptr;
  }
  return nullptr;
}

/// Whether `sibling`, which starts a fusion of its own, can wait until the
/// other's root, and would then save a pass over memory.
bool gainsBeside(const Fusion &sibling, const Fusion &fusion) {
  Shape own = shapeOf(Fusion::valueOf(sibling.root())),
        other = shapeOf(Fusion::valueOf(fusion.root()));
  auto isGuarded = [](const Fusion &each) {
    return llvm::any_of(each.members, [](auto &member) {
      return member.first->hasAttr(kGuardAttr);
    });
  };
  return ArrayRef(other).take_front(own.size()) == ArrayRef(own) &&
         sibling.loops == fusion.loops && !isGuarded(sibling) &&
         !isGuarded(fusion) &&
         llvm::all_of(sibling.root()->getUsers(),
                      [&](Operation *user) {
                        return fusion.root()->isBeforeInBlock(user);
                      }) &&
         !llvm::set_intersection(largeInputsOf(sibling), largeInputsOf(fusion))
              .empty();
}

} // namespace

bool needsKernel(Operation *op) {
  auto insert = dyn_cast<dist::InsertOp>(op);
  return insert ? !isWrittenInPlace(insert) : isFusable(op);
}

Fusion growFusion(Operation *root, Operation *fence) {
  Fusion fusion = Grower(root, {}, fence).grow();
  SmallVector<Operation *> siblings;
  while (Operation *neighbour = findNeighbour(fusion)) {
    Fusion alone = Grower(neighbour, {}, fence).grow();
    if (!gainsBeside(alone, fusion))
      break;
    siblings.push_back(neighbour);
    Fusion both = Grower(root, siblings, fence).grow();
    if (!llvm::all_of(
            llvm::concat<std::pair<Operation *, LoopMap>>(fusion.members,
                                                          alone.members),
            [&](auto &member) { return both.members.contains(member.first); }))
      break;
    fusion = std::move(both);
  }
  return fusion;
}

} // namespace kerf
