#include "dialects/exec/CommandOps.h"
#include "passes/Passes.h"
#include "passes/lower/Arena.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_PLANARENA
#include "passes/Passes.h.inc"

namespace {

void setBytes(Operation *op, StringRef name, int64_t bytes) {
  op->setAttr(name, Builder(op).getI64IntegerAttr(bytes));
}

/// The last op that needs a buffer or a view of it. A collective needs it until
/// it has been waited for.
Operation *lastUseOf(Value buffer) {
  Operation *last = buffer.getDefiningOp();
  for (Operation *user : buffer.getUsers()) {
    if (auto view = dyn_cast<exec::ViewOp>(user))
      user = lastUseOf(view);
    if (auto started = dyn_cast<exec::CollectiveOp>(user);
        started && started.getToken())
      for (exec::WaitOp wait; user->getNextNode() &&
                              (!wait || wait.getToken() != started.getToken());)
        wait = dyn_cast<exec::WaitOp>(user = user->getNextNode());
    if (last->isBeforeInBlock(user))
      last = user;
  }
  return last;
}

class FramePlanner {
public:
  explicit FramePlanner(ModuleOp module) : symbols(module) {}

  /// The size of a function's frame. A callee's frame is one more buffer in it,
  /// which lives for the call.
  int64_t plan(StringRef name) {
    auto function = symbols.lookup<func::FuncOp>(name);
    if (auto known = function->getAttrOfType<IntegerAttr>(exec::kBytesAttr))
      return known.getInt();

    DenseMap<Operation *, int64_t> times;
    for (auto [time, op] : llvm::enumerate(function.front()))
      times[&op] = static_cast<int64_t>(time);
    SmallVector<Operation *> owners;
    SmallVector<ArenaBuffer> buffers;
    for (Operation &op : function.front()) {
      if (auto call = dyn_cast<func::CallOp>(op)) {
        buffers.push_back({plan(call.getCallee()), times[&op], times[&op]});
      } else if (auto alloc = dyn_cast<exec::AllocOp>(op)) {
        buffers.push_back({dist::bytesOf(alloc.getType()), times[&op],
                           times[lastUseOf(alloc)]});
      } else {
        continue;
      }
      owners.push_back(&op);
    }
    int64_t bytes = packArenaTightly(buffers);
    for (auto [owner, buffer] : llvm::zip(owners, buffers))
      setBytes(owner, exec::kOffsetAttr, buffer.offset);
    setBytes(function, exec::kBytesAttr, bytes);
    return bytes;
  }

private:
  SymbolTable symbols;
};

struct PlanArena : impl::PlanArenaBase<PlanArena> {
  void runOnOperation() override {
    // Variables that every stage has come first, at one offset, so that stages
    // can share the functions that use them.
    ModuleOp module = getOperation();
    int64_t sharedBytes = 0;
    DenseMap<uint64_t, int64_t> ends;
    for (bool isShared : {true, false})
      for (auto variable : module.getOps<dist::VariableOp>()) {
        std::optional<uint64_t> stage = variable.getStage();
        if (stage.has_value() == isShared || variable.getWithin())
          continue;
        int64_t &end = stage
                           ? ends.try_emplace(*stage, sharedBytes).first->second
                           : sharedBytes;
        int64_t slotBytes = alignedBytes(dist::bytesOf(variable.getType()));
        setBytes(variable, exec::kOffsetAttr, end);
        setBytes(variable, exec::kBytesAttr, slotBytes);
        end += slotBytes * static_cast<int64_t>(variable.getSlots());
      }

    SymbolTable symbols(module);
    for (auto member : module.getOps<dist::VariableOp>()) {
      if (!member.getWithin())
        continue;
      Operation *bucket = symbols.lookup(*member.getWithin());
      auto offset = bucket
                        ? bucket->getAttrOfType<IntegerAttr>(exec::kOffsetAttr)
                        : nullptr;
      if (!offset || !member.getStart()) {
        member.emitOpError("must lie within a variable that lies within none");
        return signalPassFailure();
      }
      // A member of a chunk has no place of its own.
      bool isPlaced = !member.getOwners() || member.getInPlace();
      setBytes(member, exec::kOffsetAttr,
               offset.getInt() +
                   (isPlaced ? member.getStartAttr().getInt() *
                                   member.getType().getElementTypeBitWidth() / 8
                             : 0));
      setBytes(member, exec::kBytesAttr,
               alignedBytes(dist::bytesOf(member.getType())));
    }

    FramePlanner frames(module);
    for (auto stage : module.getOps<dist::StageOp>()) {
      int64_t start =
                  ends.try_emplace(stage.getIndex(), sharedBytes).first->second,
              frameBytes = 0;
      stage.walk([&](dist::RunOp run) {
        frameBytes = std::max(frameBytes, frames.plan(run.getFunction()));
      });
      setBytes(stage, exec::kOffsetAttr, start);
      setBytes(stage, exec::kBytesAttr, start + frameBytes);
    }
  }
};

} // namespace
} // namespace kerf
