#include "compiler/codegen/GpuTeam.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace kerf::codegen {

template <typename Register>
static Value readRegister(LoopBuilder &b) {
  return b.create<arith::ExtUIOp>(b.getI64Type(),
                                  b.create<Register>(b.getI32Type()));
}

static Value i32(LoopBuilder &b, int64_t number) {
  return b.create<arith::ConstantOp>(
      b.getI32IntegerAttr(static_cast<int32_t>(number)));
}

GpuTeam::GpuTeam(LoopBuilder &builder, const GpuSchedule &plan,
                 exec::KernelOp kernel)
    : b(builder), plan(plan), kernel(kernel),
      lanes(plan.lanesReduce ? 1 : plan.lanes),
      thread(readRegister<NVVM::ThreadIdXOp>(b)) {
  if (plan.teamSize == 1) {
    teamInBlock = thread;
    memberInBlock = b.index(0);
  } else if (plan.lanesReduce) {
    Values digits = b.delinearize(thread, {plan.teamsPerBlock, plan.teamSize});
    teamInBlock = digits[0];
    memberInBlock = digits[1];
  } else {
    Values digits = b.delinearize(thread, {plan.teamSize, plan.teamsPerBlock});
    memberInBlock = digits[0];
    teamInBlock = digits[1];
  }

  tile = readRegister<NVVM::BlockIdXOp>(b);
  member = memberInBlock;
  if (plan.parts > 1) {
    Values digits = b.delinearize(tile, {plan.parts, plan.getTiles()});
    part = digits[0];
    tile = digits[1];
    member = b.add(b.multiply(part, plan.teamSize), memberInBlock);
  }
  number = b.add(b.multiply(tile, plan.teamsPerBlock), teamInBlock);
}

Values GpuTeam::combineInBlock(const Sweep &sweep, Values totals) {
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
      total = combineWarps(reduction, total, membersPerWarp);
  return totals;
}

/// The value of the thread whose number differs in the bit `distance`.
Value GpuTeam::swapInWarp(Value value, int64_t distance) {
  if (auto type = dyn_cast<VectorType>(value.getType())) {
    for (int64_t lane = 0; lane < type.getNumElements(); ++lane)
      value = b.create<vector::InsertOp>(
          swapInWarp(b.create<vector::ExtractOp>(value, lane), distance), value,
          lane);
    return value;
  }
  Value allThreads = i32(b, -1), offset = i32(b, distance);
  Value lastThread = i32(b, kWarpSize - 1);
  return b.create<NVVM::ShflOp>(value.getType(), allThreads, value, offset,
                                lastThread, NVVM::ShflKind::bfly, UnitAttr());
}

/// Each warp leaves its result in a slot of shared memory. The first member
/// combines those into one more slot, which the next reduction writes only
/// after its own first barrier.
Value GpuTeam::combineWarps(exec::ReduceOp reduction, Value total,
                            int64_t membersPerWarp) {
  int64_t warps = plan.teamSize / membersPerWarp;
  Value slots = getVariable("shared", b.getF32Type(),
                            (warps + 1) * plan.teamsPerBlock * lanes,
                            /*isShared=*/true);
  Values digits = b.delinearize(memberInBlock, {warps, membersPerWarp});
  b.when(b.isEqual(digits[1], b.index(0)),
         [&] { locate(slots, digits[0]).store(b, total); });
  b.create<NVVM::Barrier0Op>();
  BufferAccess result = locate(slots, b.index(warps));
  b.when(b.isEqual(memberInBlock, b.index(0)), [&] {
    auto loadSlot = [&](Value warp) {
      return Values{locate(slots, warp).load(b)};
    };
    Accumulators sum(b, reduction, lanes);
    result.store(b, sum.fold(warps, loadSlot).front());
  });
  b.create<NVVM::Barrier0Op>();
  return result.load(b);
}

void GpuTeam::combineBlocks(const Sweep &sweep, ValueRange totals,
                            function_ref<void(ValueRange)> finish) {
  SmallVector<Value> tables;
  for (size_t i = 0; i < totals.size(); ++i)
    tables.push_back(getVariable("parts" + std::to_string(i), b.getF32Type(),
                                 plan.getBlocks() * plan.teamsPerBlock * lanes,
                                 /*isShared=*/false));
  auto rowOf = [&](Value whose) {
    return b.add(b.multiply(tile, plan.parts), whose);
  };
  b.when(b.isEqual(memberInBlock, b.index(0)), [&] {
    for (auto [table, total] : llvm::zip_equal(tables, totals))
      locate(table, rowOf(part)).store(b, total);
  });

  b.when(arriveLast(), [&] {
    Accumulators sums(b, sweep.reductions, lanes);
    auto loadTurn = [&](Value turn) {
      Value whose = b.add(b.multiply(turn, plan.teamSize), memberInBlock);
      Value exists = b.isBelow(whose, plan.parts);
      return b.when(exists, sums.getIdentities(), [&]() -> Values {
        return llvm::map_to_vector(tables, [&](Value table) {
          return locate(table, rowOf(whose)).load(b);
        });
      });
    };
    finish(combineInBlock(
        sweep, sums.fold(llvm::divideCeilSigned(plan.parts, plan.teamSize),
                         loadTurn)));
  });
}

/// Whether the tile's other blocks have all arrived. This one then sees what
/// they stored before. The count wraps to zero, ready for the next launch.
Value GpuTeam::arriveLast() {
  Type word = b.getI32Type();
  Value counts =
      getVariable("arrivals", word, plan.getTiles(), /*isShared=*/false);
  BufferAccess ticket{word, getVariable("ticket", word, 1, /*isShared=*/true),
                      b.index(0)};
  ticket.alignmentBytes = sizeof(int32_t);
  Value last = i32(b, plan.parts - 1);

  b.create<NVVM::Barrier0Op>();
  b.when(b.isEqual(thread, b.index(0)), [&] {
    Value count = b.create<LLVM::GEPOp>(counts.getType(), word, counts, tile);
    b.create<LLVM::FenceOp>(LLVM::AtomicOrdering::acq_rel, "device");
    Value earlier =
        b.create<LLVM::AtomicRMWOp>(LLVM::AtomicBinOp::uinc_wrap, count, last,
                                    LLVM::AtomicOrdering::monotonic, "device");
    b.create<LLVM::FenceOp>(LLVM::AtomicOrdering::acq_rel, "device");
    ticket.store(b, earlier);
  });
  b.create<NVVM::Barrier0Op>();
  return b.isEqual(ticket.load(b), last);
}

BufferAccess GpuTeam::locate(Value table, Value row) {
  Value vector = b.add(b.multiply(row, plan.teamsPerBlock), teamInBlock);
  BufferAccess access{b.getF32Type(), table, b.multiply(vector, lanes), lanes};
  access.alignmentBytes =
      std::min<int64_t>(lanes * sizeof(float), kGpuVectorBytes);
  return access;
}

Value GpuTeam::getVariable(StringRef name, Type element, int64_t count,
                           bool isShared) {
  std::string symbol = (kernel.getSymName() + "_" + name).str();
  unsigned space = isShared ? NVVM::NVVMMemorySpace::kSharedMemorySpace
                            : NVVM::NVVMMemorySpace::kGlobalMemorySpace;
  if (variables.insert(name).second) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(kernel);
    auto type = LLVM::LLVMArrayType::get(element, count);
    auto global = b.create<LLVM::GlobalOp>(type, /*isConstant=*/false,
                                           LLVM::Linkage::Internal, symbol,
                                           Attribute(), kGpuVectorBytes, space);
    if (!isShared) {
      b.createBlock(&global.getInitializerRegion());
      b.create<LLVM::ReturnOp>(b.create<LLVM::ZeroOp>(type).getResult());
    }
  }
  return b.create<LLVM::AddressOfOp>(b.getType<LLVM::LLVMPointerType>(space),
                                     symbol);
}

} // namespace kerf::codegen
