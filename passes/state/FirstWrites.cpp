#include "passes/state/FirstWrites.h"
#include "dialects/exec/CommandOps.h"
#include "dialects/graph/GraphDialect.h"
#include "passes/lower/Epilogue.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace kerf {

/// The op that adds to all of a buffer, if nothing else uses that.
static Operation *soleWriterOf(Value buffer) {
  auto sum = buffer.hasOneUse()
                 ? dyn_cast<dist::AccumulateOp>(*buffer.user_begin())
                 : nullptr;
  return sum && !sum.getValue().getDefiningOp<graph::ScatterOp>() ? sum
                                                                  : nullptr;
}

void findFirstWrites(std::list<StageBuckets> &stages, SymbolTable &symbols) {
  struct Write {
    Bucket *bucket;
    Bucket::Member *member;
  };
  // By the argument of a block's function, which all its calls share.
  llvm::MapVector<Value, SmallVector<Write>> writes;
  DenseMap<Bucket *, llvm::SmallSetVector<Operation *, 2>> writers;
  DenseMap<Bucket::Member *, int> uses;
  for (StageBuckets &stage : stages) {
    llvm::SetVector<func::FuncOp> functions;
    stage.stage.walk([&](dist::RunOp run) {
      functions.insert(symbols.lookup<func::FuncOp>(run.getFunction()));
    });
    for (func::FuncOp function : functions)
      for (Operation &op : function.front())
        for (OpOperand &use : op.getOpOperands()) {
          auto [bucket, member] = stage.find(use.get());
          if (!bucket || isa<dist::LoadOp, dist::ZeroOp>(op))
            continue;
          writers[bucket].insert(&op);
          ++uses[member];
          auto call = dyn_cast<func::CallOp>(op);
          auto callee =
              call ? symbols.lookup<func::FuncOp>(call.getCallee()) : nullptr;
          if (callee && !callee.isExternal())
            writes[callee.getArgument(use.getOperandNumber())].push_back(
                {bucket, member});
        }
  }

  bool isOnePass =
      dist::meshOf(cast<ModuleOp>(symbols.getOp())).sizeOf(kMicroAxis) == 1;
  for (auto &[argument, all] : writes) {
    Operation *sum = soleWriterOf(argument);
    if (!sum || !llvm::all_of(all, [&](const Write &write) {
          return (isOnePass || write.bucket->zero >= 2) &&
                 writers[write.bucket].size() == 1 && uses[write.member] == 1;
        }))
      continue;
    sum->setAttr(kOverwritesAttr, UnitAttr::get(sum->getContext()));
    for (auto [bucket, written] : all)
      for (Bucket::Member &member : bucket->members)
        member.isOverwritten |=
            member.start >= written->start &&
            member.start - written->start <
                written->gradient.getType().getNumElements();
  }
}

void zeroUnwritten(OpBuilder &builder, const Bucket &bucket, Value gradients,
                   bool staysClean) {
  auto type = cast<MemRefType>(gradients.getType());
  SmallVector<Bucket::Member> members = bucket.members;
  std::ranges::sort(members, {}, &Bucket::Member::start);
  int64_t begin = 0;
  bool isDirty = !staysClean;
  auto zeroUpTo = [&](int64_t end) {
    if (!std::exchange(isDirty, !staysClean) || begin == end)
      return;
    Value part = gradients;
    if (end - begin < type.getNumElements())
      part = builder.create<exec::ViewOp>(gradients.getLoc(),
                                          type.clone({end - begin}), gradients,
                                          4 * begin, Attribute());
    builder.create<dist::ZeroOp>(gradients.getLoc(), part);
  };
  for (Bucket::Member &member : members) {
    isDirty |= !member.isOverwritten;
    if (member.isOverwritten) {
      zeroUpTo(member.start);
      begin = member.start + member.gradient.getType().getNumElements();
    }
  }
  zeroUpTo(type.getNumElements());
}

} // namespace kerf
