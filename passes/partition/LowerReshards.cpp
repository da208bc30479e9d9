#include "dialects/layout/Reshard.h"
#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_LOWERRESHARDS
#include "passes/Passes.h.inc"

namespace {

using namespace dist;

Value createStep(OpBuilder &builder, Location location, Value input,
                 const ReshardStep &step) {
  Type type = withSharding(input.getType(), step.result);
  auto axes = builder.getAttr<AxesAttr>(step.axes);
  Reduction reduction = shardingOf(input.getType()).combiner == Combiner::Max
                            ? Reduction::Max
                            : Reduction::Sum;
  switch (step.kind) {
  case ReshardStep::Kind::Slice:
    return builder.create<SliceOp>(location, type, input, step.toDim, axes);
  case ReshardStep::Kind::MakePartial:
    return builder.create<MakePartialOp>(location, type, input, axes);
  case ReshardStep::Kind::AllGather:
    return builder.create<AllGatherOp>(location, type, input, step.fromDim,
                                       axes);
  case ReshardStep::Kind::ReduceScatter:
    return builder.create<ReduceScatterOp>(location, type, input, reduction,
                                           step.toDim, axes);
  case ReshardStep::Kind::AllReduce:
    return builder.create<AllReduceOp>(location, type, input, reduction, axes,
                                       nullptr);
  case ReshardStep::Kind::AllToAll:
    return builder.create<AllToAllOp>(location, type, input, step.fromDim,
                                      step.toDim, axes);
  case ReshardStep::Kind::Permute:
    return builder.create<PermuteOp>(location, type, input, axes,
                                     builder.getAttr<AxesAttr>(step.permuted));
  }
  llvm_unreachable("each kind returns");
}

struct LowerReshards : impl::LowerReshardsBase<LowerReshards> {
  void runOnOperation() override {
    getOperation().walk([](ReshardOp op) {
      OpBuilder builder(op);
      Value value = op.getInput();
      for (const ReshardStep &step :
           reshard(graph::shapeOf(value), shardingOf(value.getType()),
                   shardingOf(op.getType())))
        value = createStep(builder, op.getLoc(), value, step);
      op.replaceAllUsesWith(value);
      op.erase();
    });
  }
};

} // namespace
} // namespace kerf
