#include "compiler/codegen/KernelAnalysis.h"

#include <limits>
#include <map>

using namespace mlir;

namespace kerf::codegen {

std::optional<Access> Access::of(Operation *op) {
  auto describe = [&](auto access) {
    return Access{op,
                  cast<BlockArgument>(access.getBuffer()).getArgNumber(),
                  access.getBuffer().getType().getElementType(),
                  access.getStrides(),
                  static_cast<int64_t>(access.getOffset()),
                  static_cast<int64_t>(access.getRowStride().value_or(0)),
                  access.getRow(),
                  access.getMask()};
  };
  if (auto load = dyn_cast<exec::LoadOp>(op))
    return describe(load);
  if (auto store = dyn_cast<exec::StoreOp>(op))
    return describe(store);
  return std::nullopt;
}

/// The ops that compute the operands of `op`; buffers have none.
static Ops getProducers(Operation *op) {
  Ops producers;
  for (Value operand : op->getOperands())
    if (Operation *producer = operand.getDefiningOp())
      producers.push_back(producer);
  return producers;
}

KernelAnalysis::KernelAnalysis(exec::KernelOp kernel)
    : sizes(kernel.getLoops()), serial(kernel.getSerial()),
      reduceSet(sizes.size()) {
  for (int64_t loop : kernel.getReduce())
    reduceSet.set(loop);
  for (unsigned loop = 0; loop < sizes.size(); ++loop)
    (isReduceLoop(loop) ? reduceLoops : parallelLoops).push_back(loop);
  findLiveOps(kernel);
  findDependences();
  scheduleSweeps();
}

void KernelAnalysis::findLiveOps(exec::KernelOp kernel) {
  DenseSet<Operation *> live;
  for (Operation &op : llvm::reverse(*kernel.getBody())) {
    if (!isa<exec::StoreOp>(op) && !live.contains(&op))
      continue;
    liveOps.push_back(&op);
    live.insert_range(getProducers(&op));
  }
  std::reverse(liveOps.begin(), liveOps.end());
  for (Operation *op : liveOps)
    if (std::optional<Access> access = Access::of(op))
      accesses.push_back(*access);
}

void KernelAnalysis::findDependences() {
  for (Operation *op : liveOps) {
    llvm::SmallBitVector loops(sizes.size());
    for (Operation *producer : getProducers(op))
      loops |= getLoops(producer);
    if (auto index = dyn_cast<exec::IndexOp>(op))
      loops.set(index.getLoop());
    if (isa<exec::ReduceOp>(op))
      loops.reset(reduceSet);
    if (std::optional<Access> access = Access::of(op)) {
      for (auto [loop, stride] : llvm::enumerate(access->strides))
        if (stride != 0)
          loops.set(loop);
      // Any earlier point may have changed the element.
      if (serial && isStored(access->argument))
        loops |= reduceSet;
    }
    dependences[op] = loops;
  }
}

void KernelAnalysis::scheduleSweeps() {
  // How many sweeps must have ended before the op's result is known.
  DenseMap<Operation *, size_t> depths;
  SmallVector<exec::StoreOp> sweptStores;
  for (Operation *op : liveOps) {
    size_t depth = 0;
    for (Operation *producer : getProducers(op))
      depth = std::max(depth, depths[producer]);

    auto store = dyn_cast<exec::StoreOp>(op);
    auto reduce = dyn_cast<exec::ReduceOp>(op);
    bool isSweptStore = store && getLoops(op).anyCommon(reduceSet);
    if ((reduce || isSweptStore) && sweeps.size() <= depth)
      sweeps.resize(depth + 1);
    if (reduce)
      sweeps[depth++].reductions.push_back(reduce);
    if (store)
      (isSweptStore ? sweptStores : epilogue.stores).push_back(store);
    depths[op] = depth;
  }
  if (!sweeps.empty())
    sweeps.back().stores = sweptStores;

  auto findInputs = [&](Sweep &sweep) {
    Ops roots(sweep.reductions.begin(), sweep.reductions.end());
    roots.append(sweep.stores.begin(), sweep.stores.end());
    sweep.inputs = getInputs(roots);
  };
  llvm::for_each(sweeps, findInputs);
  findInputs(epilogue);
}

Ops KernelAnalysis::getInputs(ArrayRef<Operation *> roots) const {
  DenseSet<Operation *> needed;
  for (Operation *root : roots)
    needed.insert_range(getProducers(root));
  Ops inputs;
  for (Operation *op : llvm::reverse(liveOps)) {
    if (!needed.contains(op) || isa<exec::ReduceOp>(op))
      continue;
    inputs.push_back(op);
    needed.insert_range(getProducers(op));
  }
  std::reverse(inputs.begin(), inputs.end());
  return inputs;
}

int64_t KernelAnalysis::countPoints(ArrayRef<unsigned> loops) const {
  int64_t points = 1;
  for (unsigned loop : loops)
    points *= sizes[loop];
  return points;
}

bool KernelAnalysis::isStored(unsigned argument) const {
  return llvm::any_of(accesses, [&](const Access &access) {
    return access.argument == argument && access.isStore();
  });
}

int64_t KernelAnalysis::getBytes(const Access &access) const {
  int64_t bytes = access.getElementBytes();
  for (auto [loop, stride] : llvm::enumerate(access.strides))
    if (stride != 0 || isScattered(access, loop))
      bytes *= sizes[loop];
  return bytes;
}

int64_t KernelAnalysis::getMovedBytes() const {
  struct Traffic {
    int64_t plain = 0, masked = 0, most = 0;
  };
  std::map<std::pair<unsigned, bool>, Traffic> buffers;
  for (const Access &access : accesses) {
    Traffic &traffic = buffers[{access.argument, access.isStore()}];
    (access.mask ? traffic.masked : traffic.plain) += getBytes(access);
    auto type = cast<MemRefType>(
        access.op->getBlock()->getArgument(access.argument).getType());
    traffic.most = type.getNumElements() * access.getElementBytes();
  }
  // Beside plain accesses, masked ones are shifts over the same elements.
  int64_t bytes = 0;
  for (auto [plain, masked, most] : llvm::make_second_range(buffers))
    bytes += std::min(plain > 0 ? plain : masked, most);
  return bytes;
}

bool KernelAnalysis::isScattered(const Access &access, unsigned loop) const {
  if (access.row && getLoops(access.row.getDefiningOp())[loop])
    return true;
  return access.strides[loop] != 0 && access.strides[loop] != 1;
}

std::optional<unsigned> KernelAnalysis::chooseLaneLoop(int64_t width) const {
  std::optional<unsigned> best;
  double bestCost = std::numeric_limits<double>::infinity();
  for (unsigned loop = 0; loop < sizes.size(); ++loop) {
    if (serial && isReduceLoop(loop))
      continue;
    // Each op takes one instruction, but a gather takes one for each lane, and
    // a scatter two.
    auto instructions = static_cast<double>(liveOps.size());
    for (const Access &access : accesses) {
      if (!isScattered(access, loop))
        continue;
      auto extra = static_cast<double>(access.isStore() ? 2 * width : width);
      if (!getLoops(access.op).anyCommon(reduceSet))
        extra /= static_cast<double>(countPoints(reduceLoops));
      instructions += extra;
    }
    auto vectors =
        static_cast<double>(llvm::divideCeilSigned(sizes[loop], width));
    double cost = instructions * vectors / static_cast<double>(sizes[loop]);
    if (cost <= bestCost) {
      best = loop;
      bestCost = cost;
    }
  }
  return best;
}

std::optional<unsigned>
KernelAnalysis::findCrossingLoop(unsigned laneLoop) const {
  for (const Access &access : accesses)
    for (unsigned loop : parallelLoops)
      if (loop != laneLoop && access.strides[loop] == 1 &&
          isScattered(access, laneLoop))
        return loop;
  return std::nullopt;
}

Value KernelAnalysis::findCollisionKey() const {
  const auto *store = llvm::find_if(accesses, std::mem_fn(&Access::isStore));
  if (!serial || store == accesses.end() || !store->row ||
      store->rowStride == 0)
    return {};
  // Along the reduce loops, the row alone must move the address.
  for (unsigned loop : reduceLoops)
    if (store->strides[loop] != 0)
      return {};
  if (getLoops(store->row.getDefiningOp()).test(reduceSet))
    return {};
  for (const Access &access : accesses)
    if (isStored(access.argument) &&
        (access.row != store->row || access.rowStride != store->rowStride ||
         access.strides != store->strides || access.offset != store->offset))
      return {};
  return store->row;
}

} // namespace kerf::codegen
