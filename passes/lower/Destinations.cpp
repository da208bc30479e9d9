#include "passes/lower/Destinations.h"
#include "dialects/dist/DistDialect.h"
#include "dialects/exec/CommandOps.h"
#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf {

using Destinations = DenseMap<Value, Value>;

bool isDisposable(Value value) {
  if (auto reshape = value.getDefiningOp<graph::ReshapeOp>())
    return value.hasOneUse() && isDisposable(reshape.getInput());
  Operation *producer = value.getDefiningOp();
  return value.hasOneUse() && producer &&
         !isa<dist::LoadOp, dist::IndexOp, dist::PartOp, graph::ConstantOp>(
             producer);
}

/// Asks for `value` to be computed in `buffer`, but not before `fence` is over.
static void aim(Destinations &destinations, Value value, Value buffer,
                Operation *fence = nullptr) {
  Operation *producer = value.getDefiningOp();
  if (!producer || (fence && !fence->isBeforeInBlock(producer)) ||
      !destinations.try_emplace(value, buffer).second)
    return;
  if (isa<graph::ReshapeOp>(producer) ||
      (isa<dist::AllReduceOp>(producer) &&
       isDisposable(producer->getOperand(0))))
    aim(destinations, producer->getOperand(0), buffer, fence);
}

/// Whether nothing else uses a store's buffer, but for an all-reduce of the
/// buffer itself.
static bool isSoleUser(dist::StoreOp store) {
  auto reduce = store.getValue().getDefiningOp<dist::AllReduceOp>();
  Operation *view = reduce && reduce.getInput().hasOneUse()
                        ? reduce.getInput().getDefiningOp()
                        : nullptr;
  return llvm::all_of(store.getBuffer().getUsers(), [&](Operation *user) {
    return user == store || (user == view && isa<dist::LoadOp>(user));
  });
}

static StringAttr variableOf(dist::RefOp ref) {
  return ref.getVariableAttr().getAttr();
}

DestinationFinder::DestinationFinder(ModuleOp module) {
  for (auto variable : module.getOps<dist::VariableOp>())
    if (FlatSymbolRefAttr bucket = variable.getWithinAttr())
      buckets[variable.getSymNameAttr()] = bucket.getAttr();
  module.walk([&](dist::RefOp ref) {
    if (llvm::any_of(
            ref->getUsers(),
            llvm::IsaPred<exec::CollectiveOp, exec::ViewOp, func::CallOp>))
      exposed.insert(storageOf(variableOf(ref)));
  });
}

StringAttr DestinationFinder::storageOf(StringAttr variable) const {
  return buckets.lookup_or(variable, variable);
}

Destinations DestinationFinder::find(Block &body,
                                     ValueRange resultBuffers) const {
  Destinations destinations;
  for (auto [value, buffer] :
       llvm::zip(body.getTerminator()->getOperands(), resultBuffers))
    aim(destinations, value, buffer);

  DenseMap<StringAttr, int> refs;
  // Until this op is over, a collective may be using an exposed buffer.
  Operation *fence = nullptr;
  SmallVector<Operation *> named;
  for (Operation &op : body) {
    if (isa<exec::CollectiveOp, exec::WaitOp, func::CallOp>(op))
      fence = &op;
    if (auto ref = dyn_cast<dist::RefOp>(op))
      ++refs[storageOf(variableOf(ref))];
    // A view shares its bytes with other values, and so may a ref.
    auto store = dyn_cast<dist::StoreOp>(op);
    if (!store || !isSoleUser(store))
      continue;
    Value buffer = store.getBuffer();
    if (isa<BlockArgument>(buffer))
      aim(destinations, store.getValue(), buffer, fence);
    auto ref = buffer.getDefiningOp<dist::RefOp>();
    if (StringAttr storage = ref ? storageOf(variableOf(ref)) : nullptr;
        refs.lookup(storage) == 1) {
      aim(destinations, store.getValue(), buffer,
          exposed.contains(storage) ? fence : nullptr);
      named.push_back(ref);
    }
  }
  for (Operation *ref : named)
    ref->moveBefore(&body, body.begin());
  return destinations;
}

} // namespace kerf
