// passes/planner/cost/Overlap.cpp foresees what this pass does.

#include "passes/Passes.h"
#include "passes/lower/Epilogue.h"
#include "passes/lower/RowCut.h"
#include "passes/prove/Footprint.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_OVERLAPCOLLECTIVES
#include "passes/Passes.h.inc"

namespace {

using exec::CollectiveOp;
using exec::GemmOp;

const Axes &axesOf(CollectiveOp op) {
  return cast<dist::AxesAttr>(op.getAxes()).getValue();
}

bool gathers(CollectiveOp op) { return op.getKind() == "all_gather"; }

bool holdsUpTensorAxis(CollectiveOp op) {
  return !op.getToken() && !op.getStages() &&
         (gathers(op) || op.getKind() == "all_reduce" ||
          op.getKind() == "reduce_scatter") &&
         withoutAxis(axesOf(op), kTensorAxis).empty();
}

bool makesGradient(GemmOp op) {
  return op.getAccumulate() || op->hasAttr(kOverwritesAttr);
}

bool isCommand(Operation *op) {
  return !isa<exec::AllocOp, exec::ViewOp, dist::RefOp>(op);
}

/// The buffer that `buffer` is, or is a view of.
Value baseOf(Value buffer) {
  while (auto view = buffer.getDefiningOp<exec::ViewOp>())
    buffer = view.getBuffer();
  return buffer;
}

size_t countUses(Operation *op, Value buffer) {
  return llvm::count_if(op->getOperands(), [&](Value operand) {
    return baseOf(operand) == baseOf(buffer);
  });
}

//===----------------------------------------------------------------------===//
// Beside a whole GEMM
//===----------------------------------------------------------------------===//

bool canSwap(const prove::Executable &executable, GemmOp gemm,
             Operation *later) {
  if (countUses(later, gemm.getC()) > 0)
    return false;
  if (auto collective = dyn_cast<CollectiveOp>(later))
    return countUses(gemm, collective.getTarget()) == 0;
  return llvm::none_of(
      prove::footprintOf(executable, later), [&](const prove::Touch &touch) {
        return touch.writes &&
               countUses(gemm, later->getOperand(touch.operand)) > 0;
      });
}

/// The last GEMM that can wait until `collective` has started. Only one that
/// makes a gradient in a caller's buffer is taken, as nothing is then held up
/// by it.
GemmOp findIdleGemm(const prove::Executable &executable,
                    CollectiveOp collective) {
  SmallVector<Operation *> passed = {collective};
  for (Operation *op = collective->getPrevNode();
       op && !isa<CollectiveOp, exec::WaitOp, func::CallOp>(op);
       op = op->getPrevNode()) {
    auto gemm = dyn_cast<GemmOp>(op);
    if (gemm && makesGradient(gemm) &&
        isa<BlockArgument>(baseOf(gemm.getC())) &&
        llvm::all_of(passed, [&](Operation *later) {
          return canSwap(executable, gemm, later);
        }))
      return gemm;
    if (isCommand(op))
      passed.push_back(op);
  }
  return nullptr;
}

void runBeside(CollectiveOp collective, GemmOp gemm) {
  gemm->moveAfter(collective);
  collective.setToken(0);
  OpBuilder(gemm->getNextNode())
      .create<exec::WaitOp>(collective.getLoc(), collective.getTokenAttr());
}

//===----------------------------------------------------------------------===//
// In pieces
//===----------------------------------------------------------------------===//

/// The GEMM right after a gather, which multiplies its rows, or the one right
/// before a sum, which makes them.
GemmOp findPartner(CollectiveOp collective) {
  bool isGather = gathers(collective);
  Operation *next = collective;
  do
    next = isGather ? next->getNextNode() : next->getPrevNode();
  while (next && !isCommand(next));
  auto gemm = dyn_cast_if_present<GemmOp>(next);
  if (!gemm || gemm.getSizes()[0] != 1 || gemm.getTransposeA() ||
      makesGradient(gemm))
    return nullptr;

  Value rows = collective.getSource(), other = collective.getTarget();
  if (isGather)
    std::swap(rows, other);
  if (rows != (isGather ? gemm.getA() : gemm.getC()) ||
      countUses(gemm, rows) > 1 ||
      (other != rows && countUses(gemm, other) > 0))
    return nullptr;
  // The pieces of a reduce-scatter are summed in place.
  if (collective.getKind() == "reduce_scatter" &&
      (!rows.getDefiningOp<exec::AllocOp>() || !rows.hasNUses(2)))
    return nullptr;
  return gemm;
}

class PieceWriter {
public:
  PieceWriter(CollectiveOp collective, GemmOp gemm, RowCut cut)
      : collective(collective), gemm(gemm), cut(std::move(cut)),
        builder(gathers(collective) ? gemm.getOperation()
                                    : collective.getOperation()) {}

  /// At most two pieces are on their way.
  void write() && {
    int64_t last = cut.pieces - 1;
    if (gathers(collective)) {
      start(0);
      for (int64_t piece = 0; piece <= last; ++piece) {
        if (piece < last)
          start(piece + 1);
        wait(piece);
        multiply(piece);
      }
    } else {
      for (int64_t piece = 0; piece <= last; ++piece) {
        multiply(piece);
        start(piece);
        if (piece > 0)
          wait(piece - 1);
      }
      wait(last);
    }
    collective.erase();
    gemm.erase();
  }

private:
  /// One of so many equal parts; with `axes`, each device's own from there on.
  Value partOf(Value buffer, int64_t index, int64_t parts,
               const Axes &axes = {}) {
    if (parts == 1)
      return buffer;
    auto whole = cast<MemRefType>(buffer.getType());
    MemRefType type = whole.clone({whole.getNumElements() / parts});
    return builder.create<exec::ViewOp>(
        gemm.getLoc(), type, buffer,
        builder.getI64IntegerAttr(index * dist::bytesOf(type)),
        axes.empty() ? nullptr : builder.getAttr<dist::AxesAttr>(axes));
  }

  void multiply(int64_t piece) {
    GemmOp part = gemm.clone();
    part.getAMutable().set(partOf(gemm.getA(), piece, cut.pieces));
    part.getCMutable().set(partOf(gemm.getC(), piece, cut.pieces));
    if (Value addend = gemm.getAddend())
      part.getAddendMutable().assign(partOf(addend, piece, cut.pieces));
    SmallVector<int64_t> sizes(gemm.getSizes());
    sizes[1] /= cut.pieces;
    part.setSizes(sizes);
    builder.insert(part);
  }

  void start(int64_t piece) {
    auto add = [&](StringRef kind, Value source, Value target, const Axes &axes,
                   std::optional<uint64_t> root = std::nullopt) {
      if (axes.empty())
        return;
      auto op = builder.create<CollectiveOp>(
          collective.getLoc(), kind, collective.getMax(), source, target,
          builder.getAttr<dist::AxesAttr>(axes));
      op.setRoot(root);
      op.setToken(2 * tokens[piece % 2].size() + piece % 2);
      tokens[piece % 2].push_back(op.getTokenAttr());
    };
    Value shard = collective.getTarget(), whole = collective.getSource();
    if (gathers(collective))
      std::swap(shard, whole);
    Value rows = partOf(whole, piece, cut.pieces);
    if (collective.getKind() == "all_reduce")
      return add("all_reduce", rows,
                 shard == whole ? rows : partOf(shard, piece, cut.pieces),
                 cut.inner);

    int64_t perOwner = cut.pieces / sizeOf(cut.outer), owner = piece / perOwner;
    Value owned = partOf(shard, piece % perOwner, perOwner),
          own = partOf(rows, 0, sizeOf(cut.inner), cut.inner);
    if (gathers(collective)) {
      add("broadcast", owned, own, cut.outer, owner);
      add("all_gather", own, rows, cut.inner);
    } else {
      add("reduce_scatter", rows, own, cut.inner);
      add("reduce", own, owned, cut.outer, owner);
    }
  }

  void wait(int64_t piece) {
    for (IntegerAttr token : std::exchange(tokens[piece % 2], {}))
      builder.create<exec::WaitOp>(collective.getLoc(), token);
  }

  CollectiveOp collective;
  GemmOp gemm;
  RowCut cut;
  OpBuilder builder;
  /// Of the even piece and the odd one that are on their way.
  std::array<SmallVector<IntegerAttr, 2>, 2> tokens;
};

void runInPieces(CollectiveOp collective, GemmOp gemm, int64_t most) {
  RowCut cut =
      cutRows({gemm.getSizes()[1], dist::bytesOf(gemm.getA().getType()),
               dist::bytesOf(gemm.getC().getType()), axesOf(collective),
               collective.getKind() != "all_reduce"},
              most);
  if (cut.pieces > 1)
    PieceWriter(collective, gemm, std::move(cut)).write();
}

struct OverlapCollectives : impl::OverlapCollectivesBase<OverlapCollectives> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto most = module->getAttrOfType<IntegerAttr>(dist::kOverlapAttr);
    if (!most || most.getInt() < 1)
      return markAllAnalysesPreserved();
    prove::Executable executable(module, dist::StageProgram::Step);
    for (auto function : module.getOps<func::FuncOp>())
      for (auto collective : llvm::to_vector(function.getOps<CollectiveOp>())) {
        if (!holdsUpTensorAxis(collective))
          continue;
        if (GemmOp idle = findIdleGemm(executable, collective))
          runBeside(collective, idle);
        else if (GemmOp partner = findPartner(collective))
          runInPieces(collective, partner, most.getInt());
      }
  }
};

} // namespace
} // namespace kerf
