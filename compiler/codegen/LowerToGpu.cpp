// Every thread of a block reaches every shuffle and barrier. Teams past the end
// of the work therefore do not return early: they take the last team's indices,
// and skip the sweeps and stores.

#include "compiler/codegen/BodyEmitter.h"
#include "compiler/codegen/GpuSchedule.h"
#include "compiler/codegen/Passes.h"
#include "runtime/format/Manifest.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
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
  explicit GpuLowering(exec::KernelOp kernel)
      : kernel(kernel), analysis(kernel),
        plan(scheduleForGpu(analysis, kernel.getSerial())),
        b(kernel.getLoc(), kernel) {}

  LogicalResult emitFunction() {
    if (plan.getBlocks() > kMaxBlocks)
      return kernel.emitOpError("needs ")
             << plan.getBlocks() << " blocks, but a grid holds " << kMaxBlocks;
    LLVM::LLVMFuncOp function = createFunction();
    b.setInsertionPointToStart(function.addEntryBlock(b));
    BodyEmitter body(b, analysis, function.getArguments(),
                     {.alignmentBytes = kGpuVectorBytes});
    locateThread(body);
    for (const Sweep &sweep : analysis.sweeps) {
      body.emitKnown(sweep.inputs);
      body.bindResults(sweep, emitSweep(body, sweep));
    }
    emitEpilogue(body);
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

  template <typename Register>
  Value readRegister() {
    return b.create<arith::ExtUIOp>(b.getI64Type(),
                                    b.create<Register>(b.getI32Type()));
  }

  void locateThread(BodyEmitter &body) {
    Value thread = readRegister<NVVM::ThreadIdXOp>();
    if (plan.teamSize == 1) {
      teamInBlock = thread;
      member = b.index(0);
    } else if (plan.lanesReduce) {
      Values digits =
          b.delinearize(thread, {plan.teamsPerBlock, plan.teamSize});
      teamInBlock = digits[0];
      member = digits[1];
    } else {
      Values digits =
          b.delinearize(thread, {plan.teamSize, plan.teamsPerBlock});
      member = digits[0];
      teamInBlock = digits[1];
    }

    Value block = readRegister<NVVM::BlockIdXOp>();
    Value team = b.add(b.multiply(block, plan.teamsPerBlock), teamInBlock);
    if (plan.getTeams() % plan.teamsPerBlock != 0) {
      hasWork = b.isBelow(team, plan.getTeams());
      team = b.minimum(team, plan.getTeams() - 1);
    }
    if (plan.owners > 1) {
      Values digits = b.delinearize(team, {plan.owners, plan.parallel.count});
      owner = digits[0];
      team = digits[1];
    }
    bind(body, plan.parallel, team);
  }

  void bind(BodyEmitter &body, const FlatLoops &flat, Value point) {
    for (auto [loop, digit] :
         llvm::zip_equal(flat.loops, b.delinearize(point, flat.radices))) {
      if (loop == plan.laneLoop)
        body.bindLanes(loop, b.multiply(digit, plan.lanes), plan.lanes,
                       plan.lanes);
      else
        body.bind(loop, digit);
    }
  }

  Values emitSweep(const BodyEmitter &body, const Sweep &sweep) {
    Accumulators sums(b, sweep.reductions, plan.lanes);
    auto emitTurn = [&](Value turn) {
      BodyEmitter inner = body;
      bind(inner, plan.reduce, b.add(b.multiply(turn, plan.teamSize), member));
      return b.when(isOwnPoint(inner), sums.getIdentities(),
                    [&] { return inner.emitPoint(sweep); });
    };
    int64_t turns = plan.reduce.count / plan.teamSize;
    int64_t rest = plan.reduce.count % plan.teamSize;
    Values totals = b.when(hasWork, sums.getIdentities(), [&] {
      Values whole = sums.fold(turns, emitTurn);
      if (rest == 0)
        return whole;
      Value takesPart = b.isBelow(member, rest);
      return sums.combine(whole, b.when(takesPart, sums.getIdentities(), [&] {
        return emitTurn(b.index(turns));
      }));
    });
    if (plan.lanesReduce)
      totals = sums.foldLanes(totals);
    return totals.empty() ? totals : combineTeam(sweep, totals);
  }

  /// Null if the kernel has one owner.
  Value isOwnPoint(BodyEmitter &body) {
    if (!owner)
      return {};
    Operation *producer = plan.collisionKey.getDefiningOp();
    body.emitKnown(analysis.getInputs(producer));
    body.emitKnown(producer);
    Value key = b.create<arith::ExtUIOp>(b.getI64Type(),
                                         body.lookup(plan.collisionKey));
    return b.isEqual(b.create<arith::RemUIOp>(key, b.index(plan.owners)),
                     owner);
  }

  /// Gives every member the same bits: the combination of all members' values.
  Values combineTeam(const Sweep &sweep, Values totals) {
    int64_t lanes = plan.lanesReduce ? 1 : plan.lanes;
    Accumulators sums(b, sweep.reductions, lanes);
    int64_t spacing = plan.lanesReduce ? 1 : plan.teamsPerBlock;
    int64_t membersPerWarp =
        std::clamp<int64_t>(kWarpSize / spacing, 1, plan.teamSize);
    for (int64_t distance = membersPerWarp / 2; distance >= 1; distance /= 2) {
      Values theirs = llvm::map_to_vector(totals, [&](Value total) {
        return swapInWarp(total, distance * spacing);
      });
      totals = sums.combine(totals, theirs);
    }
    if (membersPerWarp < plan.teamSize)
      for (auto [reduction, total] : llvm::zip_equal(sweep.reductions, totals))
        total = combineWarps(reduction, total, membersPerWarp, lanes);
    return totals;
  }

  /// The value of the thread whose number differs in the bit `distance`.
  Value swapInWarp(Value value, int64_t distance) {
    if (auto type = dyn_cast<VectorType>(value.getType())) {
      for (int64_t lane = 0; lane < type.getNumElements(); ++lane)
        value = b.create<vector::InsertOp>(
            swapInWarp(b.create<vector::ExtractOp>(value, lane), distance),
            value, lane);
      return value;
    }
    auto i32 = [&](int64_t number) -> Value {
      return b.create<arith::ConstantOp>(
          b.getI32IntegerAttr(static_cast<int32_t>(number)));
    };
    Value allThreads = i32(-1), offset = i32(distance);
    Value lastThread = i32(kWarpSize - 1);
    return b.create<NVVM::ShflOp>(value.getType(), allThreads, value, offset,
                                  lastThread, NVVM::ShflKind::bfly, UnitAttr());
  }

  /// Each warp leaves its result in a slot of shared memory. The first member
  /// combines those into one more slot, which the next reduction writes only
  /// after its own first barrier.
  Value combineWarps(exec::ReduceOp reduction, Value total,
                     int64_t membersPerWarp, int64_t lanes) {
    int64_t warps = plan.teamSize / membersPerWarp;
    Value scratch = getScratch((warps + 1) * plan.teamsPerBlock * lanes);
    auto slot = [&](Value warp) {
      Value vector = b.add(b.multiply(warp, plan.teamsPerBlock), teamInBlock);
      BufferAccess access{b.getF32Type(), scratch, b.multiply(vector, lanes),
                          lanes};
      access.alignmentBytes =
          std::min<int64_t>(lanes * sizeof(float), kGpuVectorBytes);
      return access;
    };

    Values digits = b.delinearize(member, {warps, membersPerWarp});
    b.when(b.isEqual(digits[1], b.index(0)),
           [&] { slot(digits[0]).store(b, total); });
    b.create<NVVM::Barrier0Op>();
    BufferAccess result = slot(b.index(warps));
    b.when(b.isEqual(member, b.index(0)), [&] {
      auto loadSlot = [&](Value warp) { return Values{slot(warp).load(b)}; };
      Accumulators sum(b, reduction, lanes);
      result.store(b, sum.fold(warps, loadSlot).front());
    });
    b.create<NVVM::Barrier0Op>();
    return result.load(b);
  }

  /// `floats` is the same for all reductions of a kernel.
  Value getScratch(int64_t floats) {
    if (!sharedMemory) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(kernel);
      sharedMemory = b.create<LLVM::GlobalOp>(
          LLVM::LLVMArrayType::get(b.getF32Type(), floats),
          /*isConstant=*/false, LLVM::Linkage::Internal,
          (kernel.getSymName() + "_shared").str(), Attribute(), kGpuVectorBytes,
          NVVM::NVVMMemorySpace::kSharedMemorySpace);
    }
    return b.create<LLVM::AddressOfOp>(sharedMemory);
  }

  void emitEpilogue(BodyEmitter &body) {
    if (analysis.epilogue.stores.empty())
      return;
    Value isWriter = hasWork;
    if (plan.teamSize > 1) {
      // Slower members may not yet have read what the first will overwrite.
      if (overwritesSweepInput())
        b.create<NVVM::Barrier0Op>();
      isWriter = b.isEqual(member, b.index(0));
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
  KernelAnalysis analysis;
  GpuSchedule plan;
  LoopBuilder b;

  Value teamInBlock, member;
  /// Null if all teams have work.
  Value hasWork;
  /// Null if there is only one.
  Value owner;
  LLVM::GlobalOp sharedMemory;
};

struct LowerToGpu : impl::LowerToGpuPassBase<LowerToGpu> {
  void runOnOperation() override {
    for (auto kernel :
         llvm::make_early_inc_range(getOperation().getOps<exec::KernelOp>())) {
      if (failed(GpuLowering(kernel).emitFunction()))
        return signalPassFailure();
      kernel.erase();
    }
  }
};

} // namespace
} // namespace kerf::codegen
