#include "dialects/exec/CommandOps.h"
#include "passes/Passes.h"
#include "passes/lower/Columns.h"
#include "passes/lower/Epilogue.h"
#include "passes/lower/GemmLayout.h"
#include "passes/lower/KernelBuilder.h"

#include "llvm/ADT/StringMap.h"

#include <queue>

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_FUSE
#include "passes/Passes.h.inc"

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
/// an op's turn all of its users that will join have joined. It takes none
/// from before the `fence`, if there is one.
class Grower {
public:
  Grower(Operation *root, Operation *fence) : root(root), fence(fence) {
    fusion.loops = shapeOf(Fusion::valueOf(root));
    join(root, llvm::to_vector<4>(
                   llvm::seq<int>(static_cast<int>(fusion.loops.size()))));
  }

  Fusion grow() && {
    while (!candidates.empty() && fusion.members.size() < kMostFusedOps) {
      Operation *op = candidates.top();
      candidates.pop();
      if (fence && op->isBeforeInBlock(fence))
        break;
      if (std::optional<LoopMap> map = findAgreedLoops(op))
        join(op, *map);
    }
    return std::move(fusion);
  }

private:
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
    bool isWritten = llvm::any_of(op->getUsers(), [&](Operation *user) {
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
  Fusion fusion;
  std::priority_queue<Operation *, std::vector<Operation *>, IsEarlier>
      candidates;
  DenseSet<Operation *> seen;
};

class Fuser {
public:
  explicit Fuser(ModuleOp module) : symbols(module) {}

  void fuse(Block &block) {
    // No op is put off until after a command that may overwrite what it reads.
    SmallVector<Operation *> fences = {nullptr};
    for (Operation *collective : block.getOps<exec::CollectiveOp>())
      fences.push_back(collective);
    for (Operation *op = block.getTerminator(); (op = op->getPrevNode());) {
      Operation *next = op->getNextNode();
      // Ops before this one may go, so the walk resumes from what stands in its
      // place.
      if (op == fences.back()) {
        fences.pop_back();
      } else if (isOpTriviallyDead(op)) {
        op->erase();
        op = next;
      } else if (Operation *apply = visit(op, fences.back())) {
        op = apply;
      }
    }
  }

private:
  Operation *visit(Operation *op, Operation *fence) {
    if (auto scatter = dyn_cast<ScatterOp>(op))
      return scatterIntoZeros(scatter);
    if (auto accumulate = dyn_cast<dist::AccumulateOp>(op)) {
      Value added = accumulate.getValue();
      Operation *producer = added.getDefiningOp();
      bool canMerge = producer && added.hasOneUse() &&
                      (!fence || fence->isBeforeInBlock(producer));
      if (canMerge && canAccumulate(producer))
        return nullptr; // The GEMM adds onto the buffer by itself.
      if (auto scatter = added.getDefiningOp<ScatterOp>(); scatter && canMerge)
        return replace(buildScatterKernel(scatter, accumulate.getBuffer()),
                       "scatter", {op, scatter});
    } else if (auto insert = dyn_cast<dist::InsertOp>(op);
               insert ? isWrittenInPlace(insert) : !isFusable(op)) {
      return nullptr;
    }
    Fusion fusion = Grower(op, fence).grow();
    return replace(buildKernel(fusion), nameOf(fusion),
                   llvm::to_vector(llvm::make_first_range(fusion.members)));
  }

  Operation *scatterIntoZeros(ScatterOp scatter) {
    OpBuilder builder(scatter);
    Value buffer = builder.create<exec::AllocOp>(
        scatter.getLoc(), dist::bufferTypeOf(scatter.getType()));
    builder.create<dist::ZeroOp>(scatter.getLoc(), buffer);
    builder.setInsertionPointAfter(scatter);
    scatter.replaceAllUsesWith(
        builder
            .create<dist::LoadOp>(scatter.getLoc(), scatter.getType(), buffer)
            .getResult());
    return replace(buildScatterKernel(scatter, buffer), "scatter", {scatter});
  }

  /// For profiles: the last few kinds of op that say what a kernel does.
  static std::string nameOf(const Fusion &fusion) {
    llvm::SmallSetVector<StringRef, 4> names;
    for (Operation *member : llvm::make_first_range(fusion.members))
      if (names.size() < 4 && (member == fusion.root() ||
                               !isa<CopyOp, AddOp, SubOp, MulOp>(member)))
        names.insert(member->getName().stripDialect());
    return llvm::join(llvm::reverse(names), "_");
  }

  /// Puts a kernel in the place of the first of `ops`, and erases them all.
  Operation *replace(Kernel kernel, StringRef name, ArrayRef<Operation *> ops) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    kernel.op->print(stream, OpPrintingFlags().assumeVerified());
    StringAttr &symbol = kernels[text];
    if (!symbol) {
      kernel.op->setSymName(name);
      symbol = symbols.insert(kernel.op.release());
    }

    auto apply =
        OpBuilder(ops.front())
            .create<exec::ApplyOp>(
                ops.front()->getLoc(), ValueRange(kernel.outputs).getTypes(),
                FlatSymbolRefAttr::get(symbol), kernel.inputs);
    for (auto [before, after] : llvm::zip(kernel.outputs, apply.getResults()))
      before.replaceAllUsesWith(after);
    for (Operation *op :
         llvm::concat<Operation *const>(ArrayRef(kernel.absorbed), ops))
      op->erase();
    return apply;
  }

  SymbolTable symbols;
  llvm::StringMap<StringAttr> kernels;
};

struct Fuse : impl::FuseBase<Fuse> {
  void runOnOperation() override {
    Fuser fuser(getOperation());
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      fuser.fuse(function.front());
  }
};

} // namespace
} // namespace kerf
