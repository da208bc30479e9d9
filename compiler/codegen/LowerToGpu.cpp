// Every thread of a block reaches every shuffle and barrier. Teams past the end
// of the work therefore do not return early: they take the last team's indices,
// and skip the sweeps and stores.

#include "compiler/codegen/BodyEmitter.h"
#include "compiler/codegen/GpuTeam.h"
#include "compiler/codegen/Passes.h"
#include "runtime/format/Manifest.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace kerf::codegen {
#define GEN_PASS_DEF_LOWERTOGPUPASS
#include "compiler/codegen/Passes.h.inc"

namespace {

static_assert(format::kBufferAlignment % kGpuVectorBytes == 0);
constexpr int64_t kMaxBlocks = INT32_MAX;

class GpuLowering {
public:
  GpuLowering(exec::KernelOp kernel, MemoryTraits traits)
      : kernel(kernel), traits(traits), analysis(kernel),
        plan(scheduleForGpu(analysis, kernel.getSerial())),
        b(kernel.getLoc(), kernel), indices(analysis.sizes.size()) {}

  LogicalResult emitFunction() {
    if (plan.getBlocks() > kMaxBlocks)
      return kernel.emitOpError("needs ")
             << plan.getBlocks() << " blocks, but a grid holds " << kMaxBlocks;
    LLVM::LLVMFuncOp function = createFunction();
    b.setInsertionPointToStart(function.addEntryBlock(b));
    BodyEmitter body(b, analysis, function.getArguments(), traits);
    GpuTeam team(b, plan, kernel);
    locateTeam(body, team);

    Values totals;
    for (auto [position, sweep] : llvm::enumerate(analysis.sweeps)) {
      body.emitKnown(sweep.inputs);
      if (owner) {
        emitOwnPoints(body, team, sweep);
        continue;
      }
      // What a sweep read last is the likeliest to be still in a cache.
      totals = emitSweep(body, team, sweep, /*backwards=*/position % 2 == 1);
      totals = team.combineInBlock(sweep, totals);
      body.bindResults(sweep, totals);
    }
    if (plan.parts == 1)
      emitEpilogue(body, team);
    else if (const Sweep &only = analysis.sweeps.front();
             !analysis.epilogue.stores.empty())
      team.combineBlocks(only, totals, [&](ValueRange results) {
        body.bindResults(only, results);
        emitEpilogue(body, team);
      });
    b.create<LLVM::ReturnOp>(ValueRange());
    return success();
  }

private:
  LLVM::LLVMFuncOp createFunction() {
    SmallVector<Type> pointers(kernel.getBody()->getNumArguments(),
                               b.getType<LLVM::LLVMPointerType>());
    auto function = b.create<LLVM::LLVMFuncOp>(
        kernel.getSymName(),
        LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), pointers));
    auto threads = static_cast<int32_t>(plan.getThreadsPerBlock());
    function->setAttr(kGridAttribute, b.getI64IntegerAttr(plan.getBlocks()));
    function->setAttr(kBlockAttribute, b.getI64IntegerAttr(threads));
    function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                      b.getUnitAttr());
    function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                      b.getDenseI32ArrayAttr(threads));
    // Not those that are stored: `noalias` would let LLVM move their accesses
    // across barriers.
    for (unsigned argument = 0; argument < pointers.size(); ++argument)
      if (!analysis.isStored(argument))
        for (StringRef name : {LLVM::LLVMDialect::getNoAliasAttrName(),
                               LLVM::LLVMDialect::getReadonlyAttrName()})
          function.setArgAttr(argument, name, b.getUnitAttr());
    return function;
  }

  void locateTeam(BodyEmitter &body, const GpuTeam &team) {
    Value point = team.number;
    if (plan.owners > 1) {
      Values digits =
          b.delinearize(point, {plan.owners, plan.getTeamsPerOwner()});
      owner = digits[0];
      point = digits[1];
    }
    if (plan.parallel.count % (owner ? kWarpSize : plan.teamsPerBlock) != 0) {
      hasWork = b.isBelow(point, plan.parallel.count);
      point = b.minimum(point, plan.parallel.count - 1);
    }
    bind(body, plan.parallel, point);
  }

  void bind(BodyEmitter &body, const FlatLoops &flat, Value point) {
    for (auto [loop, digit] :
         llvm::zip_equal(flat.loops, b.delinearize(point, flat.radices))) {
      if (loop != plan.laneLoop) {
        body.bind(loop, indices[loop] = digit);
      } else if (&flat == &plan.edges) {
        Value after =
            b.add(digit, b.index(plan.reduce.radices.back() * plan.lanes));
        Value isBefore = b.create<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                                 digit, countUnaligned());
        body.bind(loop, b.create<arith::SelectOp>(isBefore, digit, after));
      } else if (plan.alignedAccess) {
        body.bindShiftedLanes(
            loop, b.add(b.multiply(digit, plan.lanes), countUnaligned()),
            plan.lanes, *plan.alignedAccess);
      } else {
        body.bindLanes(loop, b.multiply(digit, plan.lanes), plan.lanes,
                       plan.lanes);
      }
    }
  }

  /// The points of the current row before its first vector.
  Value countUnaligned() {
    Value count = b.index(-plan.alignedAccess->offset);
    for (auto [loop, stride] : llvm::enumerate(plan.alignedAccess->strides))
      if (loop != plan.laneLoop)
        count = b.add(b.multiply(indices[loop], -stride % plan.lanes), count);
    return b.createOrFold<arith::AndIOp>(count, b.index(plan.lanes - 1));
  }

  /// This thread's share of the sweep's reductions.
  Values emitSweep(const BodyEmitter &body, const GpuTeam &team,
                   const Sweep &sweep, bool backwards) {
    Accumulators scalars(b, sweep.reductions, 1),
        vectors(b, sweep.reductions, plan.lanes);
    Accumulators &totals = plan.lanesReduce ? scalars : vectors;
    int64_t inFlight =
        kernel.getSerial() ? 1 : countTurnsInFlight(analysis, plan, sweep);
    return b.when(hasWork, totals.getIdentities(), [&] {
      Values sums = emitTurns(body, team, sweep, plan.reduce, vectors, inFlight,
                              backwards);
      if (plan.lanesReduce)
        sums = vectors.foldLanes(sums);
      if (plan.alignedAccess)
        sums = scalars.combine(sums, emitTurns(body, team, sweep, plan.edges,
                                               scalars, 1, backwards));
      return sums;
    });
  }

  Values emitTurns(const BodyEmitter &body, const GpuTeam &team,
                   const Sweep &sweep, const FlatLoops &flat,
                   Accumulators &sums, int64_t inFlight, bool backwards) {
    Ops loads(
        llvm::make_filter_range(sweep.inputs, llvm::IsaPred<exec::LoadOp>));
    Ops addresses = analysis.getInputs(loads);
    // All the loads come first, or a store in place would hold later ones up.
    auto emitTogether = [&](Value first, int64_t count) {
      std::vector<BodyEmitter> points(count, body);
      for (auto [i, point] : llvm::enumerate(points)) {
        Value turn = b.add(first, b.index(static_cast<int64_t>(i)));
        bind(point, flat,
             b.add(b.multiply(turn, plan.getMembers()), team.member));
        point.emitKnown(addresses);
        point.emitKnown(loads);
      }
      Values terms = points.front().emitPoint(sweep);
      for (BodyEmitter &point : llvm::drop_begin(points))
        terms = sums.combine(terms, point.emitPoint(sweep));
      return terms;
    };

    int64_t turns = flat.count / plan.getMembers(), rounds = turns / inFlight;
    Values totals = sums.fold(rounds, [&](Value round) {
      if (backwards)
        round = b.createOrFold<arith::SubIOp>(b.index(rounds - 1), round);
      return emitTogether(b.multiply(round, inFlight), inFlight);
    });
    if (int64_t rest = turns % inFlight)
      totals = sums.combine(totals, emitTogether(b.index(turns - rest), rest));
    if (int64_t rest = flat.count % plan.getMembers()) {
      Value takesPart = b.isBelow(team.member, rest);
      totals =
          sums.combine(totals, b.when(takesPart, sums.getIdentities(), [&] {
            return emitTogether(b.index(turns), 1);
          }));
    }
    return totals;
  }

  /// A warp has one owner. Each of its threads tests one reduce point, and then
  /// all run those that passed, in order.
  void emitOwnPoints(const BodyEmitter &body, const GpuTeam &team,
                     const Sweep &sweep) {
    Value inWarp = b.create<arith::AndIOp>(team.number, b.index(kWarpSize - 1));
    auto i32 = [&](int32_t number) -> Value {
      return b.create<arith::ConstantOp>(b.getI32IntegerAttr(number));
    };
    auto widen = [&](Value x) -> Value {
      return b.create<arith::ExtUIOp>(b.getI64Type(), x);
    };
    Value rounds =
        b.index(llvm::divideCeilSigned(plan.reduce.count, kWarpSize));
    b.loop(b.index(0), rounds, [&](Value round) {
      Value first = b.multiply(round, kWarpSize), tested = b.add(first, inWarp);
      Value exists = b.isBelow(tested, plan.reduce.count);
      Value no = b.create<arith::ConstantOp>(b.getBoolAttr(false));
      Values isOwn = b.when(exists, no, [&]() -> Values {
        BodyEmitter point = body;
        bind(point, plan.reduce, tested);
        Operation *producer = plan.collisionKey.getDefiningOp();
        point.emitKnown(analysis.getInputs(producer));
        point.emitKnown(producer);
        Value key = widen(point.lookup(plan.collisionKey));
        return {b.isEqual(b.create<arith::RemUIOp>(key, b.index(plan.owners)),
                          owner)};
      });
      Value passed = b.create<NVVM::VoteSyncOp>(
          b.getI32Type(), i32(-1), isOwn.front(), NVVM::VoteSyncKind::ballot);

      Value count = widen(b.create<math::CtPopOp>(passed));
      auto each = b.create<scf::ForOp>(b.index(0), count, b.index(1), passed);
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointToStart(each.getBody());
      Value left = each.getRegionIterArg(0);
      b.when(hasWork, [&] {
        BodyEmitter point = body;
        bind(point, plan.reduce,
             b.add(first, widen(b.create<math::CountTrailingZerosOp>(left))));
        point.emitPoint(sweep);
      });
      Value rest = b.create<arith::AndIOp>(left, b.add(left, i32(-1)));
      b.create<scf::YieldOp>(rest);
    });
  }

  void emitEpilogue(BodyEmitter &body, const GpuTeam &team) {
    if (analysis.epilogue.stores.empty())
      return;
    Value isWriter = hasWork;
    if (plan.teamSize > 1) {
      // Slower members may not yet have read what the first will overwrite.
      if (overwritesSweepInput())
        b.create<NVVM::Barrier0Op>();
      isWriter = b.isEqual(team.memberInBlock, b.index(0));
      if (hasWork)
        isWriter = b.create<arith::AndIOp>(isWriter, hasWork);
    }
    b.when(isWriter, [&] { body.emitPoint(analysis.epilogue); });
  }

  bool overwritesSweepInput() const {
    for (const Sweep &sweep : analysis.sweeps)
      for (Operation *input : sweep.inputs)
        for (exec::StoreOp store : analysis.epilogue.stores)
          if (llvm::is_contained(input->getOperands(), store.getBuffer()))
            return true;
    return false;
  }

  exec::KernelOp kernel;
  MemoryTraits traits;
  KernelAnalysis analysis;
  GpuSchedule plan;
  LoopBuilder b;

  /// Of the loops but the lanes', as they were last bound.
  Values indices;
  /// Null if all teams have work.
  Value hasWork;
  /// Null if there is only one.
  Value owner;
};

struct LowerToGpu : impl::LowerToGpuPassBase<LowerToGpu> {
  using Base::Base;

  void runOnOperation() override {
    MemoryTraits traits{.alignmentBytes = kGpuVectorBytes,
                        .hasPtxRounding = capability >= 80};
    for (auto kernel :
         llvm::make_early_inc_range(getOperation().getOps<exec::KernelOp>())) {
      giveOddRowsTeams(kernel);
      if (failed(GpuLowering(kernel, traits).emitFunction()))
        return signalPassFailure();
      kernel.erase();
    }
  }
};

} // namespace
} // namespace kerf::codegen
