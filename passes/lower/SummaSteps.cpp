#include "passes/lower/SummaSteps.h"
#include "dialects/exec/CommandOps.h"
#include "passes/lower/GemmLayout.h"

using namespace mlir;

namespace kerf {
namespace {

/// One of the three tensors. If it stays, each call here does nothing.
class Traveller {
public:
  Traveller(OpBuilder &builder, Location location, Value block,
            dist::AxesAttr axes, int64_t firstToken)
      : builder(builder), location(location), block(block), axes(axes),
        firstToken(firstToken), buffers{block, block} {
    if (axes)
      for (Value &buffer : buffers)
        buffer = builder.create<exec::AllocOp>(location, block.getType());
  }

  /// What the GEMM of a step reads or writes.
  Value at(int64_t step) const { return buffers[step % 2]; }

  void broadcast(int64_t step) { start("broadcast", block, at(step), step); }
  void reduce(int64_t step) { start("reduce", at(step), block, step); }

  void wait(int64_t step) {
    if (axes)
      builder.create<exec::WaitOp>(location, tokenOf(step));
  }

private:
  IntegerAttr tokenOf(int64_t step) {
    return builder.getI64IntegerAttr(firstToken + step % 2);
  }

  void start(StringRef kind, Value source, Value target, int64_t step) {
    if (axes)
      builder.create<exec::CollectiveOp>(
          location, kind, /*max=*/false, source, target, axes,
          /*stages=*/nullptr, /*to=*/nullptr,
          /*root=*/builder.getI64IntegerAttr(step), tokenOf(step),
          /*background=*/false, /*used=*/ValueRange(), /*rows=*/nullptr);
  }

  OpBuilder &builder;
  Location location;
  Value block;
  dist::AxesAttr axes;
  int64_t firstToken;
  Value buffers[2];
};

} // namespace

void createSummaSteps(OpBuilder &builder, dist::SummaOp op,
                      ArrayRef<Value> blocks, bool accumulate) {
  Traveller lhs(builder, op.getLoc(), blocks[0], op.getLhsAxesAttr(), 0),
      rhs(builder, op.getLoc(), blocks[1], op.getRhsAxesAttr(), 2),
      result(builder, op.getLoc(), blocks[2], op.getResultAxesAttr(), 4);
  int64_t steps = sizeOf(
      (op.getLhsAxes() ? op.getLhsAxesAttr() : op.getRhsAxesAttr()).getValue());

  lhs.broadcast(0);
  rhs.broadcast(0);
  for (int64_t step = 0; step < steps; ++step) {
    if (step + 1 < steps) {
      lhs.broadcast(step + 1);
      rhs.broadcast(step + 1);
    }
    lhs.wait(step);
    rhs.wait(step);
    createGemm(builder, op, {lhs.at(step), rhs.at(step), result.at(step)},
               !op.getResultAxes() && (accumulate || step > 0));
    if (step > 0)
      result.wait(step - 1);
    result.reduce(step);
  }
  result.wait(steps - 1);
}

} // namespace kerf
