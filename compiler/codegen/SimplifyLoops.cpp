#include "compiler/codegen/KernelAnalysis.h"
#include "compiler/codegen/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kerf::codegen {
#define GEN_PASS_DEF_SIMPLIFYLOOPSPASS
#include "compiler/codegen/Passes.h.inc"

namespace {

SmallVector<int64_t> without(ArrayRef<int64_t> values, size_t position) {
  SmallVector<int64_t> rest(values);
  rest.erase(rest.begin() + position);
  return rest;
}

/// Keeps only the loop's first iteration.
void eraseLoop(exec::KernelOp kernel, size_t loop) {
  for (Operation &op : llvm::make_early_inc_range(*kernel.getBody())) {
    if (auto load = dyn_cast<exec::LoadOp>(op)) {
      load.setStrides(without(load.getStrides(), loop));
    } else if (auto store = dyn_cast<exec::StoreOp>(op)) {
      store.setStrides(without(store.getStrides(), loop));
    } else if (auto index = dyn_cast<exec::IndexOp>(op)) {
      if (index.getLoop() > loop) {
        index.setLoop(index.getLoop() - 1);
      } else if (index.getLoop() == loop) {
        OpBuilder builder(index);
        index.replaceAllUsesWith(builder.createOrFold<arith::ConstantOp>(
            index.getLoc(), builder.getI32IntegerAttr(0)));
        index.erase();
      }
    }
  }

  SmallVector<int64_t> reduce;
  for (size_t other : kernel.getReduce())
    if (other != loop)
      reduce.push_back(static_cast<int64_t>(other > loop ? other - 1 : other));
  kernel.setReduce(ArrayRef(reduce));
  kernel.setLoops(without(kernel.getLoops(), loop));
}

bool canMergeWithNext(exec::KernelOp kernel, size_t outer) {
  size_t inner = outer + 1;
  auto reduces = [&](size_t loop) {
    return llvm::is_contained(kernel.getReduce(), static_cast<int64_t>(loop));
  };
  if (reduces(outer) != reduces(inner))
    return false;
  return llvm::all_of(*kernel.getBody(), [&](Operation &op) {
    if (auto index = dyn_cast<exec::IndexOp>(op))
      return index.getLoop() != outer && index.getLoop() != inner;
    std::optional<Access> access = Access::of(&op);
    return !access || access->strides[outer] ==
                          access->strides[inner] * kernel.getLoops()[inner];
  });
}

void simplify(exec::KernelOp kernel) {
  for (size_t loop = kernel.getLoops().size(); loop-- > 0;)
    if (kernel.getLoops()[loop] == 1)
      eraseLoop(kernel, loop);

  for (size_t inner = kernel.getLoops().size(); inner-- > 1;) {
    if (!canMergeWithNext(kernel, inner - 1))
      continue;
    SmallVector<int64_t> sizes(kernel.getLoops());
    sizes[inner] *= sizes[inner - 1];
    kernel.setLoops(sizes);
    eraseLoop(kernel, inner - 1);
  }

  if (!kernel.getReduce().empty())
    return;
  kernel.removeReduceAttr();
  kernel.setSerial(false);
  kernel.walk([](exec::ReduceOp reduce) {
    reduce.replaceAllUsesWith(reduce.getValue());
    reduce.erase();
  });
}

struct SimplifyLoops : impl::SimplifyLoopsPassBase<SimplifyLoops> {
  void runOnOperation() override {
    for (auto kernel : getOperation().getOps<exec::KernelOp>())
      simplify(kernel);
  }
};

} // namespace
} // namespace kerf::codegen
