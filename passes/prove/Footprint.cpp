#include "passes/prove/Footprint.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kerf::prove {

/// From the first to the last element that a load or a store can reach.
template <typename Op>
static Touch touchOf(Op op, ArrayRef<int64_t> loops) {
  MemRefType type = op.getBuffer().getType();
  int64_t first = 0, end = type.getNumElements();
  if (!op.getRow()) {
    auto low = static_cast<int64_t>(op.getOffset()), high = low;
    for (auto [size, stride] : llvm::zip(loops, op.getStrides()))
      (stride < 0 ? low : high) += (size - 1) * stride;
    // Only a mask lets them lie outside.
    first = std::clamp(low, first, end);
    end = std::clamp(high + 1, first, end);
  }
  int64_t width = ceilDiv(type.getElementTypeBitWidth(), 8);
  return {cast<BlockArgument>(op.getBuffer()).getArgNumber(), first * width,
          (end - first) * width, std::is_same_v<Op, exec::StoreOp>};
}

static Footprint footprintOf(exec::KernelOp kernel) {
  Footprint footprint;
  for (Operation &op : *kernel.getBody())
    llvm::TypeSwitch<Operation *>(&op).Case<exec::LoadOp, exec::StoreOp>(
        [&](auto access) {
          footprint.push_back(touchOf(access, kernel.getLoops()));
        });
  return footprint;
}

/// Errs towards writing, for a command that it does not know.
static bool isWritten(OpOperand &operand) {
  return llvm::TypeSwitch<Operation *, bool>(operand.getOwner())
      .Case<exec::GemmOp, exec::GroupedGemmOp>(
          [&](auto op) { return &operand == &op.getCMutable(); })
      .Case([&](exec::CopyOp op) { return &operand == &op.getTargetMutable(); })
      .Case([&](exec::AttentionOp op) {
        if (OperandRange gradients = op.getGradients(); !gradients.empty())
          return operand.getOperandNumber() > gradients.getBeginOperandIndex();
        return &operand == &op.getOutMutable() ||
               &operand == &op.getStatisticMutable();
      })
      .Default(true);
}

Footprint footprintOf(const Executable &executable, Operation *command) {
  if (auto launch = dyn_cast<exec::LaunchOp>(command))
    return footprintOf(
        executable.lookup<exec::KernelOp>(launch.getKernelAttr()));
  Footprint footprint;
  for (OpOperand &operand : command->getOpOperands())
    footprint.push_back({operand.getOperandNumber(), 0,
                         dist::bytesOf(operand.get().getType()),
                         isWritten(operand)});
  return footprint;
}

} // namespace kerf::prove
