// `@main` joins parameters, and hands their parts to its calls. Parts then sink
// into each function, where ops on them become ops on the whole, and rise out
// of it again if it returns all of them for its backward pass.

#include "passes/Passes.h"
#include "passes/partition/JoinedOps.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_JOINPRODUCTS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;
using Calls = SmallVector<func::CallOp>;

/// With its first `count` elements moved to the end.
template <typename List>
List turned(List list, int64_t count) {
  std::ranges::rotate(list, list.begin() + count);
  return list;
}

void turn(Value tensor, int64_t count) {
  tensor.setType(typeOf(tensor).clone(turned(shapeOf(tensor), count)));
}

/// `tensor` counts the operands and then the result.
void turnIndices(EinsumOp op, unsigned tensor, int64_t count) {
  IndexSpec spec = op.getIndices();
  std::string &indices = tensor < 2 ? spec.operands[tensor] : spec.results[0];
  indices = turned(indices, count);
  op.setSpec(spec.str());
}

/// The part that a call's operand is, or whose gradient it collects.
dist::PartOp partBehind(Value operand) {
  if (auto gradient = operand.getDefiningOp<dist::GradientOp>())
    operand = gradient.getParameter();
  return operand.getDefiningOp<dist::PartOp>();
}

class ProductJoiner {
public:
  explicit ProductJoiner(ModuleOp module)
      : main(getMain(module)), symbols(module), builder(module.getContext()) {}

  LogicalResult run() && {
    std::map<int64_t, std::map<int64_t, dist::ShardOp>> groups;
    for (auto parameter : main.getOps<ParameterOp>()) {
      Attribute mark = parameter->removeAttr(dist::kJoinedAttr);
      auto numbers = dyn_cast_or_null<DenseI64ArrayAttr>(mark);
      if (!mark)
        continue;
      auto shard = parameter->hasOneUse()
                       ? dyn_cast<dist::ShardOp>(*parameter->user_begin())
                       : nullptr;
      if (!shard || !numbers || numbers.size() != 3 || numbers[2] < 0 ||
          numbers[2] >= parameter.getType().getRank() ||
          !groups[numbers[0]].try_emplace(numbers[1], shard).second)
        return parameter.emitOpError()
               << "needs one dist.shard, and in " << dist::kJoinedAttr
               << " its group, a place of its own in that, and the number of "
                  "its first dimensions that are to come last";
      turnParameter(parameter, shard, numbers[2]);
    }
    if (groups.empty())
      return success();
    for (const auto &[number, shards] : groups)
      join(llvm::to_vector(llvm::make_second_range(shards)));

    // A forward function comes before its backward one.
    llvm::MapVector<func::FuncOp, Calls> functions;
    for (auto call : main.getOps<func::CallOp>())
      functions[symbols.lookup<func::FuncOp>(call.getCallee())].push_back(call);
    for (auto &[function, calls] : functions) {
      if (failed(sinkParts(function, calls)))
        return failure();
      joinOps(function.front());
      raiseParts(function, calls);
    }
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(main.front())))
      if (isa<dist::PartOp, dist::GradientOp>(op) && op.use_empty())
        op.erase();
    return success();
  }

private:
  /// A parameter is a view of the checkpoint, so any order of its dimensions
  /// loads as well as another.
  void turnParameter(ParameterOp parameter, dist::ShardOp shard,
                     int64_t count) {
    if (count == 0)
      return;
    CheckpointView view = parameter.getView();
    parameter.setStoredShape(ArrayRef(view.storedShape));
    parameter.setOffset(view.offset);
    parameter.setStrides(ArrayRef<int64_t>(turned(view.strides, count)));
    Sharding sharding = shard.getSharding().getValue();
    sharding.dims = turned(sharding.dims, count);
    shard.setShardingAttr(builder.getAttr<dist::ShardingAttr>(sharding));
    turn(parameter, count);
    turn(shard, count);
    turns[shard] = count;
  }

  void join(ArrayRef<dist::ShardOp> shards) {
    SmallVector<Value> pieces;
    int64_t elements = 0;
    Operation *last = shards.front();
    for (dist::ShardOp shard : shards) {
      pieces.push_back(shard);
      elements += shard.getType().getNumElements();
      if (last->isBeforeInBlock(shard))
        last = shard;
    }
    builder.setInsertionPointAfter(last);
    Value whole = builder.create<dist::JoinOp>(
        last->getLoc(), typeOf(pieces.front()).clone({elements}), pieces, 1);
    int64_t start = 0;
    for (Value piece : pieces) {
      auto part = builder.create<dist::PartOp>(piece.getLoc(), piece.getType(),
                                               whole, 1, start);
      turns[part] = turns.lookup(piece.getDefiningOp());
      piece.replaceUsesWithIf(part, [](OpOperand &use) {
        return isa<func::CallOp, dist::GradientOp>(use.getOwner());
      });
      start += part.getType().getNumElements();
    }
  }

  /// Replaces the arguments that are parts of one tensor, or their gradients'
  /// buffers, by one for the whole.
  LogicalResult sinkParts(func::FuncOp function, Calls &calls) {
    llvm::MapVector<std::pair<Value, Type>, SmallVector<unsigned>> groups;
    for (OpOperand &use : calls.front()->getOpOperands())
      if (dist::PartOp part = partBehind(use.get())) {
        RankedTensorType whole = part.getWhole().getType();
        Type type =
            isa<MemRefType>(use.get().getType())
                ? Type(dist::bufferTypeOf(whole.clone(builder.getF32Type())))
                : whole;
        groups[{part.getWhole(), type}].push_back(use.getOperandNumber());
      }
    BitVector replaced(function.getNumArguments() + groups.size());
    for (auto &[key, operands] : groups) {
      unsigned index = function.getNumArguments();
      if (failed(function.insertArgument(
              index, key.second, function.getArgAttrDict(operands.front()),
              function.getLoc())) ||
          failed(passWhole(calls, operands, key.second)) ||
          failed(isa<MemRefType>(key.second)
                     ? accumulateWhole(function, calls.front(), operands)
                     : takeParts(function, calls.front(), operands)))
        return function.emitOpError(
            "must take the same parts of a joined parameter in each call, "
            "multiply by those that are transposed, and add once to the "
            "gradient of each");
      for (unsigned operand : operands)
        replaced.set(operand);
    }
    for (func::CallOp call : calls)
      call->eraseOperands(replaced);
    return function.eraseArguments(replaced);
  }

  LogicalResult passWhole(Calls &calls, ArrayRef<unsigned> operands,
                          Type type) {
    for (func::CallOp call : calls) {
      Value whole;
      for (unsigned operand : operands) {
        dist::PartOp part = partBehind(call.getOperand(operand)),
                     model = partBehind(calls.front().getOperand(operand));
        if (!part || (whole && part.getWhole() != whole) ||
            part.getWhole().getType() != model.getWhole().getType() ||
            part->getAttrDictionary() != model->getAttrDictionary() ||
            turns.lookup(part) != turns.lookup(model))
          return failure();
        whole = part.getWhole();
      }
      builder.setInsertionPoint(call);
      call.getOperandsMutable().append(
          isa<MemRefType>(type)
              ? builder.create<dist::GradientOp>(call.getLoc(), type, whole)
                    .getResult()
              : whole);
    }
    return success();
  }

  /// Of the function's last argument.
  LogicalResult takeParts(func::FuncOp function, func::CallOp call,
                          ArrayRef<unsigned> operands) {
    builder.setInsertionPointToStart(&function.front());
    for (unsigned operand : operands) {
      Operation *outer = partBehind(call.getOperand(operand));
      Value argument = function.getArgument(operand);
      if (int64_t count = turns.lookup(outer))
        for (OpOperand &use : argument.getUses()) {
          auto product = dyn_cast<EinsumOp>(use.getOwner());
          if (!product)
            return failure();
          turnIndices(product, use.getOperandNumber(), count);
        }
      Operation *inner = builder.clone(*outer);
      inner->setOperand(0, function.getArguments().back());
      argument.replaceAllUsesWith(inner->getResult(0));
    }
    return success();
  }

  /// Onto the function's last argument.
  LogicalResult accumulateWhole(func::FuncOp function, func::CallOp call,
                                MutableArrayRef<unsigned> operands) {
    std::ranges::sort(operands, {}, [&](unsigned operand) {
      return partBehind(call.getOperand(operand)).getStart();
    });
    Value buffer = function.getArguments().back();
    SmallVector<Operation *> sums;
    SmallVector<Value> pieces;
    int64_t elements = 0;
    for (unsigned operand : operands) {
      Value argument = function.getArgument(operand);
      if (!argument.hasOneUse() ||
          !isa<dist::AccumulateOp>(*argument.user_begin()))
        return failure();
      sums.push_back(*argument.user_begin());
      Value piece = pieces.emplace_back(sums.back()->getOperand(0));
      elements += typeOf(piece).getNumElements();
      if (int64_t count = turns.lookup(partBehind(call.getOperand(operand)))) {
        auto product = piece.getDefiningOp<EinsumOp>();
        if (!product || !piece.hasOneUse())
          return failure();
        turnIndices(product, 2, count);
        turn(piece, count);
      }
    }
    if (elements != cast<MemRefType>(buffer.getType()).getNumElements())
      return failure();
    Operation *last = *llvm::max_element(
        sums, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    builder.setInsertionPoint(last);
    builder.create<dist::AccumulateOp>(
        last->getLoc(),
        builder.create<dist::JoinOp>(last->getLoc(),
                                     typeOf(pieces.front()).clone({elements}),
                                     pieces, 1),
        buffer);
    for (Operation *sum : sums)
      sum->erase();
    return success();
  }

  /// Returns a tensor in place of its parts, if they are all saved.
  void raiseParts(func::FuncOp function, Calls &calls) {
    Operation *end = function.front().getTerminator();
    auto isSaved = [&](dist::PartOp part) {
      size_t index = llvm::find(end->getOperands(), part.getResult()) -
                     end->operand_begin();
      return index < end->getNumOperands() &&
             llvm::all_of(
                 calls,
                 [&](func::CallOp call) {
                   return llvm::all_of(
                       call.getResult(index).getUsers(), [](Operation *user) {
                         return user->hasAttr(dist::kBackwardAttr);
                       });
                 });
    };
    SmallVector<Value> before = end->getOperands();
    llvm::SetVector<Value> wholes;
    SmallVector<Value> after;
    for (Value result : before) {
      auto part = result.getDefiningOp<dist::PartOp>();
      auto parts =
          part ? partsOf(part.getWhole()) : SmallVector<dist::PartOp>();
      if (!parts.empty() && llvm::all_of(parts, isSaved))
        wholes.insert(part.getWhole());
      else
        after.push_back(result);
    }
    if (wholes.empty())
      return;
    llvm::append_range(after, wholes);
    end->setOperands(after);
    function.removeResAttrsAttr();
    updateSignature(function);

    for (func::CallOp call : calls) {
      builder.setInsertionPoint(call);
      auto joined = builder.create<func::CallOp>(call.getLoc(), function,
                                                 call.getOperands());
      joined->setDiscardableAttrs(call->getDiscardableAttrDictionary());
      IRMapping outside;
      outside.map(after, joined.getResults());
      for (auto [result, inner] : llvm::zip(call.getResults(), before)) {
        if (!outside.contains(inner))
          builder.clone(*inner.getDefiningOp(), outside);
        result.replaceAllUsesWith(outside.lookup(inner));
      }
      call.erase();
    }
    eraseUnusedOps(function.front());
  }

  func::FuncOp main;
  SymbolTable symbols;
  OpBuilder builder;
  /// For the shard and the part of a parameter: how far it has been turned.
  DenseMap<Operation *, int64_t> turns;
};

struct JoinProducts : impl::JoinProductsBase<JoinProducts> {
  void runOnOperation() override {
    if (failed(ProductJoiner(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace kerf
