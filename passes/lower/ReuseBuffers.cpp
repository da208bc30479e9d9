#include "dialects/exec/CommandOps.h"
#include "dialects/exec/KernelOps.h"
#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_REUSEBUFFERS
#include "passes/Passes.h.inc"

namespace {

/// Whether a temporary buffer's life ends with `use`, as far as its own users
/// tell: a view, or a collective that is not waited for, would outlive them.
bool diesAt(OpOperand &use) {
  return use.get().getDefiningOp<exec::AllocOp>() &&
         llvm::all_of(use.get().getUses(), [&](OpOperand &other) {
           Operation *user = other.getOwner();
           auto collective = dyn_cast<exec::CollectiveOp>(user);
           return &other == &use || (user->isBeforeInBlock(use.getOwner()) &&
                                     !isa<exec::ViewOp>(user) &&
                                     !(collective && collective.getToken()));
         });
}

bool isBornAt(OpOperand &use) {
  return use.get().getDefiningOp<exec::AllocOp>() &&
         llvm::all_of(use.get().getUses(), [&](OpOperand &other) {
           return &other == &use ||
                  use.getOwner()->isBeforeInBlock(other.getOwner());
         });
}

/// Whether each point of a kernel stores to `target` just where it alone loads
/// from `source`.
bool storesWhereItLoads(exec::KernelOp kernel, Value source, Value target) {
  auto store = target.hasOneUse()
                   ? dyn_cast<exec::StoreOp>(*target.user_begin())
                   : nullptr;
  if (!store || store.getRow() || source.getType() != target.getType())
    return false;
  for (auto [size, stride] : llvm::zip(kernel.getLoops(), store.getStrides()))
    if (size > 1 && stride == 0)
      return false;
  return llvm::all_of(source.getUsers(), [&](Operation *user) {
    auto load = dyn_cast<exec::LoadOp>(user);
    return load && !load.getRow() && load.getOffset() == store.getOffset() &&
           load.getStrides() == store.getStrides();
  });
}

class Reuser {
public:
  explicit Reuser(ModuleOp module) : symbols(module) {}

  /// Returns whether one of a launch's results took an operand's buffer.
  bool reuseOne(exec::LaunchOp launch) {
    auto kernel = symbols.lookup<exec::KernelOp>(launch.getKernel());
    Region &body = kernel.getRegion();
    for (OpOperand &target : launch->getOpOperands())
      for (OpOperand &source : launch->getOpOperands()) {
        unsigned from = source.getOperandNumber(),
                 to = target.getOperandNumber();
        if (!storesWhereItLoads(kernel, body.getArgument(from),
                                body.getArgument(to)) ||
            !isBornAt(target) || !diesAt(source))
          continue;
        Value fresh = target.get();
        fresh.replaceAllUsesWith(source.get());
        fresh.getDefiningOp()->erase();
        launch->eraseOperand(to);
        launch.setKernel(inPlace(kernel, from, to).getSymName());
        return true;
      }
    return false;
  }

private:
  exec::KernelOp inPlace(exec::KernelOp kernel, unsigned from, unsigned to) {
    exec::KernelOp &variant = variants[{kernel, from, to}];
    if (!variant) {
      variant = kernel.clone();
      Region &body = variant.getRegion();
      body.getArgument(to).replaceAllUsesWith(body.getArgument(from));
      body.eraseArgument(to);
      symbols.insert(variant, ++Block::iterator(kernel));
    }
    return variant;
  }

  SymbolTable symbols;
  DenseMap<std::tuple<Operation *, unsigned, unsigned>, exec::KernelOp>
      variants;
};

struct ReuseBuffers : impl::ReuseBuffersBase<ReuseBuffers> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<exec::LaunchOp> launches;
    module.walk([&](exec::LaunchOp launch) { launches.push_back(launch); });
    Reuser reuser(module);
    DenseSet<StringRef> launched;
    for (exec::LaunchOp launch : launches) {
      while (reuser.reuseOne(launch)) {
      }
      launched.insert(launch.getKernel());
    }
    for (exec::KernelOp kernel :
         llvm::make_early_inc_range(module.getOps<exec::KernelOp>()))
      if (!launched.contains(kernel.getSymName()))
        kernel.erase();
  }
};

} // namespace
} // namespace kerf
