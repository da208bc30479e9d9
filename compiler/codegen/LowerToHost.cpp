// A kernel's parallel points are cut into strips: one index of each outer loop
// and, if the lanes run along a parallel loop, a stretch of that loop. A task
// is a run of consecutive strips.

#include "compiler/codegen/BodyEmitter.h"
#include "compiler/codegen/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace kerf::codegen {
#define GEN_PASS_DEF_LOWERTOHOSTPASS
#include "compiler/codegen/Passes.h.inc"

namespace {

/// Microseconds of work, so that handing out a task costs little beside it.
constexpr int64_t kTaskPoints = 16384;
/// A column reduction takes four whole cache lines from each row that it
/// visits.
constexpr int64_t kColumnLanes = 64;
/// The cache lines that a transposing strip gathers from must still be there
/// for the next strips.
constexpr int64_t kTransposePoints = 64;

int64_t roundUpToPowerOf2(int64_t value) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(value));
}

struct HostSchedule {
  std::optional<unsigned> laneLoop;
  int64_t lanes = 1;
  bool lanesReduce = false;
  /// The parallel loops, outermost first, and how many strips lie along each.
  SmallVector<unsigned> order;
  SmallVector<int64_t> radices;
  int64_t vectorsPerStrip = 1;
  int64_t strips = 1, stripsPerTask = 1;
};

HostSchedule schedule(const KernelAnalysis &analysis, int64_t vectorWidth) {
  HostSchedule plan;
  plan.laneLoop = analysis.chooseLaneLoop(vectorWidth);
  plan.order = analysis.parallelLoops;
  int64_t stripPoints = analysis.countPoints(analysis.reduceLoops);
  auto moveInnermost = [&](unsigned loop) {
    llvm::erase(plan.order, loop);
    plan.order.push_back(loop);
  };

  if (plan.laneLoop) {
    unsigned lane = *plan.laneLoop;
    plan.lanesReduce = analysis.isReduceLoop(lane);
    bool contiguous = llvm::none_of(analysis.accesses, [&](const Access &a) {
      return analysis.isScattered(a, lane);
    });
    bool walksColumns = !plan.lanesReduce && contiguous && stripPoints >= 16;
    plan.lanes = std::min(walksColumns ? kColumnLanes : vectorWidth,
                          roundUpToPowerOf2(analysis.sizes[lane]));
    if (!plan.lanesReduce) {
      moveInnermost(lane);
      int64_t length = kTaskPoints / stripPoints;
      if (std::optional<unsigned> crossing = analysis.findCrossingLoop(lane)) {
        moveInnermost(*crossing);
        length = std::min(length, kTransposePoints);
      }
      plan.vectorsPerStrip = std::max<int64_t>(1, length / plan.lanes);
      stripPoints *=
          std::min(analysis.sizes[lane], plan.vectorsPerStrip * plan.lanes);
    }
  }

  for (unsigned loop : plan.order) {
    int64_t step =
        loop == plan.laneLoop ? plan.vectorsPerStrip * plan.lanes : 1;
    plan.radices.push_back(divideCeilSigned(analysis.sizes[loop], step));
    plan.strips *= plan.radices.back();
  }
  plan.stripsPerTask = std::max<int64_t>(1, kTaskPoints / stripPoints);
  return plan;
}

class HostLowering {
public:
  HostLowering(exec::KernelOp kernel, int64_t vectorWidth)
      : kernel(kernel), analysis(kernel), plan(schedule(analysis, vectorWidth)),
        b(kernel.getLoc(), kernel) {}

  void emitFunction() {
    Type pointer = b.getType<LLVM::LLVMPointerType>(), i64 = b.getI64Type();
    auto function = b.create<LLVM::LLVMFuncOp>(
        kernel.getSymName(),
        LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(),
                                    {pointer, i64, i64}));
    function->setAttr(kGridAttribute, b.getI64IntegerAttr(divideCeilSigned(
                                          plan.strips, plan.stripsPerTask)));
    b.setInsertionPointToStart(function.addEntryBlock(b));

    Values buffers;
    for (BlockArgument buffer : kernel.getBody()->getArguments())
      buffers.push_back(b.create<LLVM::LoadOp>(
          pointer,
          b.create<LLVM::GEPOp>(pointer, pointer, function.getArgument(0),
                                b.index(buffer.getArgNumber()))));
    BodyEmitter body(b, analysis, buffers, MemoryTraits());
    hoist(body);

    Value begin = b.multiply(function.getArgument(1), plan.stripsPerTask);
    Value end = b.multiply(function.getArgument(2), plan.stripsPerTask);
    b.loop(begin, b.minimum(end, plan.strips),
           [&](Value strip) { emitStrip(body, strip); });
    b.create<LLVM::ReturnOp>(ValueRange());
  }

private:
  void hoist(BodyEmitter &body) {
    for (const Sweep &sweep : analysis.sweeps)
      body.emitKnown(sweep.inputs);
    body.emitKnown(analysis.epilogue.inputs);
  }

  void emitStrip(BodyEmitter body, Value strip) {
    Value stretch;
    for (auto [loop, digit] :
         llvm::zip_equal(plan.order, b.delinearize(strip, plan.radices))) {
      if (loop == plan.laneLoop)
        stretch = digit;
      else
        body.bind(loop, digit);
    }
    if (!stretch)
      return emitParallelPoint(body, 1);

    hoist(body);
    unsigned lane = *plan.laneLoop;
    int64_t vectors = analysis.sizes[lane] / plan.lanes;
    int64_t rest = analysis.sizes[lane] % plan.lanes;
    auto emitVector = [&](Value first, int64_t lanes, int64_t active) {
      BodyEmitter inner = body;
      inner.bindLanes(lane, first, lanes, active);
      emitParallelPoint(inner, lanes);
    };
    if (vectors > 0) {
      Value begin = b.multiply(stretch, plan.vectorsPerStrip);
      Value end = b.add(begin, b.index(plan.vectorsPerStrip));
      b.loop(begin, b.minimum(end, vectors), [&](Value vector) {
        emitVector(b.multiply(vector, plan.lanes), plan.lanes, plan.lanes);
      });
    }
    if (rest > 0)
      b.when(b.isEqual(stretch, b.index(vectors / plan.vectorsPerStrip)), [&] {
        emitVector(b.index(vectors * plan.lanes), roundUpToPowerOf2(rest),
                   rest);
      });
  }

  /// All parallel loops are bound, one of them perhaps to `lanes` lanes.
  void emitParallelPoint(BodyEmitter &body, int64_t lanes) {
    for (const Sweep &sweep : analysis.sweeps) {
      body.emitKnown(sweep.inputs);
      body.bindResults(sweep, emitSweep(body, sweep, lanes));
    }
    body.emitPoint(analysis.epilogue);
  }

  Values emitSweep(const BodyEmitter &body, const Sweep &sweep,
                   int64_t parallelLanes) {
    Accumulators sums(b, sweep.reductions,
                      plan.lanesReduce ? plan.lanes : parallelLanes);
    SmallVector<unsigned> loops;
    SmallVector<int64_t> sizes;
    for (unsigned loop : analysis.reduceLoops) {
      if (loop == plan.laneLoop)
        continue;
      loops.push_back(loop);
      sizes.push_back(analysis.sizes[loop]);
    }

    Values totals = sums.fold(analysis.countPoints(loops), [&](Value point) {
      BodyEmitter inner = body;
      for (auto [loop, digit] :
           llvm::zip_equal(loops, b.delinearize(point, sizes)))
        inner.bind(loop, digit);
      return plan.lanesReduce ? emitRow(inner, sweep, sums)
                              : inner.emitPoint(sweep);
    });
    return plan.lanesReduce ? sums.foldLanes(totals) : totals;
  }

  /// The part of a sweep that runs along the lanes' own loop.
  Values emitRow(BodyEmitter &body, const Sweep &sweep, Accumulators &sums) {
    body.emitKnown(sweep.inputs);
    auto emitVector = [&](Value vector, int64_t active) {
      BodyEmitter inner = body;
      inner.bindLanes(*plan.laneLoop, b.multiply(vector, plan.lanes),
                      plan.lanes, active);
      return inner.emitPoint(sweep);
    };
    int64_t size = analysis.sizes[*plan.laneLoop];
    int64_t vectors = size / plan.lanes, rest = size % plan.lanes;
    Values totals = sums.fold(
        vectors, [&](Value vector) { return emitVector(vector, plan.lanes); });
    if (rest == 0)
      return totals;
    return sums.combine(totals, emitVector(b.index(vectors), rest));
  }

  exec::KernelOp kernel;
  KernelAnalysis analysis;
  HostSchedule plan;
  LoopBuilder b;
};

struct LowerToHost : impl::LowerToHostPassBase<LowerToHost> {
  using Base::Base;

  void runOnOperation() override {
    if (!llvm::isPowerOf2_32(vectorWidth)) {
      getOperation().emitError("vector-width must be a power of two, not ")
          << vectorWidth.getValue();
      return signalPassFailure();
    }
    for (auto kernel :
         llvm::make_early_inc_range(getOperation().getOps<exec::KernelOp>())) {
      HostLowering(kernel, vectorWidth).emitFunction();
      kernel.erase();
    }
  }
};

} // namespace
} // namespace kerf::codegen
